"""What to hide in free text, such as a log. It has no keys to go by, so only known names and shapes."""

from typing import Iterator

from .text import Span, ascii_pattern

_NAME = (
    r"(?=[aAcCdDjJpPsStT])(?i:pass(?:word|wd|phrase)|token|secret|credential|cookie|datastore.endpoint"
    r"|auth(?!or(?!ization)|entic)|(?:access|api|private|join)[-_]?key|(?<=_)(?:pass|pwd)(?![\w-]))"
    r"[\w-]{0,40}(?![\w-])"
)
_FLAG = r"(?<![\w-])--[\w-]{0,40}?" + _NAME
_ASSIGNMENT = ascii_pattern(
    _NAME + r"\\{0,7}[\"']?[ \t]*(?::=|=|:)[ \t]*|" + _FLAG + r"(?:\\{0,7}[\"'],?)?[ \t]+(?=[^-\s])"
)
_SHAPE = ascii_pattern(
    r"K10[0-9a-f]{0,64}::\S+"  # k3s and RKE2
    r"|(?<![\w\\/.-])(?:"
    r"[a-z0-9]{6}\.(?=[a-z]{0,15}[0-9])[a-z0-9]{16}(?![\w/-])"  # A Kubernetes bootstrap token
    r"|eyJ[\w-]{8,}\.[\w.-]{8,}"  # A JSON web token
    r"|(?:nvapi-|tskey-|glpat-|gh[pousr]_|github_pat_|dckr_pat_)[\w-]{16,}"
    r"|(?:Bearer|Basic) (?P<credential>(?![a-z]+(?![\w+/=]))[\w.~+/=-]{8,})"
    r"|(?=[a-z\d+]*[A-Z])(?=[A-Z\d+]*[a-z])(?=[A-Za-z+]*\d)[A-Za-z\d+]{20,}={0,2}"  # Any random string
    r")"
    r"|(?:k3s|rke2) (?:server|agent)(?: [^\r\n]{0,300}?)? -t[ =](?P<short>\S+)"
    r"|(?<![^\s\"'=])[\w.%-]{1,64}:(?P<proxy>[^\s\"'/]{1,200})@(?!sha\d+:)[\w.-]{1,253}:\d"  # With no scheme
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<key>(?:[\w+/=\s]|\\[nr])*)"
)
_URL = ascii_pattern(r":\\?/\\?/(?:(?P<token>[^\s/:@]{20,})@|[^\s/:]*:(?P<rest>\S*))")
_QUERY = ascii_pattern(r"\?[\w.-]{1,40}=([^\s\"'\\]+)")
# A log escapes quotes once for each program that passed the message on.
_VALUE = ascii_pattern(
    r"""(?P<triple>(?:\\{0,7}"){3}|''')[\s\S]*?(?:(?P=triple)|\Z)"""
    r"""|(?P<quote>\\{0,7}["']).*?(?:(?<!\\)(?P=quote)(?=[\s,;:)}\]]|\\n|"(?:\s|\Z)|\Z)|$)"""
    r"""|\[[\s\S]*?(?:\](?![^\s,;)}"'\\])|\Z)"""
    r"|(?:[|>][-+0-9]*)?\r?(?:\n[ \t]+\S.*)+"
    r"|(?<== ).+"  # A line of TOML, quoted by its parser.
    r"|(?:(?i:bearer|basic|digest|token) )?\S+"
)
# How parsers quote a value without its key: go-toml, then go-yaml.
_QUOTATION = ascii_pattern(r"Can't convert (.*)|cannot unmarshal !!\w+ (`.*)")


def in_log(log: str) -> Iterator[Span]:
    """Yield the spans of a log that look like secrets."""
    yield from (shape.span(shape.lastgroup or 0) for shape in _SHAPE.finditer(log))
    yield from (query.span(1) for query in _QUERY.finditer(log))
    for url in _URL.finditer(log):
        # People leave `@`, `/` and `#` unescaped in a password, so it runs to the last `@`.
        at = log.rfind("@", *url.span())
        if url.group("token"):
            yield url.span("token")
        elif at > url.start("rest") and not log.startswith("@sha256:", at):
            yield url.start("rest"), at
    for quotation in _QUOTATION.finditer(log):
        start, end = quotation.span(quotation.lastindex or 0)
        closer = log.rfind("(" if quotation.group(1) else " into ", start, end)
        yield start, end if closer < 0 else closer
    assignment = _ASSIGNMENT.search(log)
    while assignment:
        value = _VALUE.match(log, assignment.end())
        if value:
            yield value.span()
        assignment = _ASSIGNMENT.search(log, (value or assignment).end())
