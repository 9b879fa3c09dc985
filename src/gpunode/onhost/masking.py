"""Secrets leave the host as placeholders, and return to a file only here.

Each finder yields spans that lie inside one value or comment, so hiding them keeps the syntax.
None needs the file to parse, and each takes time in proportion to the text.
"""

import hashlib
import re
from typing import Dict, Iterable, Iterator, List, Match, Optional, Pattern, Tuple

from .failure import Failure

Span = Tuple[int, int]

PLACEHOLDER = re.compile(r"masked-[0-9a-f]{8}-[0-9]+-secret")


def _pattern(source: str) -> Pattern[str]:
    # A file comes as one character for each byte, and Unicode's `\s` would split a UTF-8 sequence.
    return re.compile(source, re.ASCII | re.MULTILINE)


# Any text

_NAME = (
    r"(?=[aAcCdDjJpPsStT])(?i:pass(?:word|wd|phrase)|token|secret|credential|cookie|datastore.endpoint"
    r"|auth(?!or(?!ization)|entic)|(?:access|api|private|join)[-_]?key)[\w-]{0,40}(?![\w-])"
)
_FLAG = r"(?<![\w-])--[\w-]{0,40}?" + _NAME
_GAP = r"[ \t\xc2\xa0]*"  # With the no-break space that a line pasted from a web page may hold.
_SECRET_KEY = _pattern(_NAME + r"\+?[\"']?" + _GAP + r"\Z")
_SECRET_FLAG = _pattern(_FLAG + r"\Z")
_ASSIGNMENT = _pattern(
    _NAME + r"\\{0,7}[\"']?[ \t]*(?::=|=|:)[ \t]*|" + _FLAG + r"(?:\\{0,7}[\"'],?)?[ \t]+(?=[^-\s])"
)
_SHAPE = _pattern(
    r"K10[0-9a-f]{0,64}::\S+"  # k3s and RKE2
    r"|(?<![\w\\/.-])(?:"
    r"[a-z0-9]{6}\.(?=[a-z]{0,15}[0-9])[a-z0-9]{16}(?![\w/-])"  # A Kubernetes bootstrap token
    r"|eyJ[\w-]{8,}\.[\w.-]{8,}"  # A JSON web token
    r"|(?:nvapi-|tskey-|glpat-|gh[pousr]_|github_pat_|dckr_pat_)[\w-]{16,}"
    r"|(?:Bearer|Basic) (?P<credential>(?![a-z]+(?![\w+/=]))[\w.~+/=-]{8,})"
    r")"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<key>(?:[\w+/=\s]|\\[nr])*)"
)
_URL = _pattern(r"://(?:(?P<token>[^\s/:@]{20,})@|[^\s/:]*:(?P<rest>\S*))")
_PATH = _pattern(r"/[^\s?]*")
_LINE_END = _pattern(r"[\r\n]|\Z")
_OPEN_VALUE = _pattern(
    _NAME + r"[\"']?[ \t]*[=:][ \t]*(?:(?:[|>][-+0-9]*|\[|\"\"\"|''')[ \t]*)?\r?$|PRIVATE KEY-----"
)
_COMMENT = r"#[^\r\n]*"
_COMMENTS = _COMMENT + r"(?:\r?\n[ \t]*#(?! (?:BEGIN|END) gpunode)[^\r\n]*)*"
_COMMENT_TEXT = _pattern(r"#([^\r\n]*)")
_DOUBLE_QUOTED = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_SHORTEST = len("auth=x")


def _line_end(text: str, start: int, end: int) -> int:
    found = _LINE_END.search(text, start, end)
    return found.start() if found else end


def _by_shape(text: str, start: int, end: int) -> Iterator[Span]:
    for shape in _SHAPE.finditer(text, start, end):
        yield shape.span(shape.lastgroup or 0)
    for url in _URL.finditer(text, start, end):
        # People leave `@`, `/` and `#` unescaped in a password, so it runs to the last `@`.
        at = text.rfind("@", *url.span())
        if url.group("token"):
            yield url.span("token")
        elif at > url.start("rest") and not text.startswith("@sha256:", at):
            yield url.start("rest"), at


def _first_assignment(text: str, start: int, end: int) -> Optional[Match[str]]:
    path = _PATH.match(text, start, end)  # gpunode may need to follow it.
    return _ASSIGNMENT.search(text, path.end() if path else start, end)


def _in_prose(text: str, start: int, end: int) -> Iterator[Span]:
    """In a string or a comment nothing says where a value stops, so it takes the rest of its line."""
    if end - start < _SHORTEST:
        return
    yield from _by_shape(text, start, end)
    assignment = _first_assignment(text, start, end)
    while assignment:
        stop = _line_end(text, assignment.end(), end)
        yield assignment.end(), stop
        assignment = _ASSIGNMENT.search(text, stop, end)


def _keeping_bad_escape(text: str, start: int, end: int, valid: Pattern[str]) -> List[Span]:
    """A file that is broken only inside a secret must still look broken, or its engine would be restarted."""
    good = valid.match(text, start, end) if text[start - 1 : start] == '"' else None
    if not good or good.end() >= end - 1:
        return [(start, end)]
    return [(start, good.end()), (good.end() + 1, end)]


def _in_comments(text: str, start: int, end: int) -> Iterator[Span]:
    """A value that was commented out may go on over the comment lines that follow."""
    yield from _in_prose(text, start, end)
    opened = _OPEN_VALUE.search(text, start, end)
    for line in _COMMENT_TEXT.finditer(text, opened.end() if opened else end, end):
        yield line.span(1)


# TOML. Unit files and `NAME=value` lines differ from it only in ways that broken TOML does.

# An unclosed string ends with its line, or with the file if it may have several lines.
_TOML_STRING = (
    r'(?P<string>"""[^"\\]*(?:(?:\\[\s\S]?|"(?!""))[^"\\]*)*(?:"{3,5}|\Z)'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)|" + _DOUBLE_QUOTED + r"?|'[^'\n]*'?)"
)
_TOML_TOKEN = _pattern(
    "|".join(
        [
            r"(?P<comments>" + _COMMENTS + ")",
            _TOML_STRING + r"(?P<assigns>[ \t]*[=:][ \t]*)?",
            r"(?P<url>://[^\s\"']*)",
            _NAME + _GAP + r"[=:][ \t]*",
            _FLAG + r"[ \t]+(?=[^-=\s])",
        ]
    )
)
_TOML_ITEM = _pattern(
    _COMMENT + r"|(?:" + _TOML_STRING + r"|(?P<bare>[^\s#\"'=,\[\]]+))(?P<assigns>[ \t]*=)?|[\[\]]"
)
_TOML_NEXT_ITEM = _pattern(r"\s*,\s*(?=[\"'])")
_TOML_VALUE_END = r"[ \t\0]*(?:[,}\]#]|\r?$)"
_TOML_ENDS = _pattern(_TOML_VALUE_END)
# No placeholder could stand for these: an inline table, a boolean, a number or a date.
_TOML_NOT_TEXT = _pattern(
    r"\{(?!\{)|(?:true|false|0x[0-9a-fA-F_]+|0[ob][0-7_]+"
    r"|[-+]?(?:inf|nan|[0-9][0-9_]*(?:\.[0-9_]+)?(?:[eE][-+]?[0-9_]+)?)"
    r"|[0-9]{2,4}[-:][0-9]{2}[-:][0-9:.+TtZz -]{2,27})" + _TOML_VALUE_END
)
_TOML_ESCAPED = _pattern(r'(?:[^\\]+|\\(?:[btnfre"\\]|[ \t]*\r?\n|x[0-9a-fA-F]{2}|[uU][0-9a-fA-F]{4}))*')
_TOML_ACTIONS = _pattern(r"\0[ \t\0]*(?=[,}\]#]|\r?$)")


def _inside_quotes(token: Match[str]) -> Span:
    string, (start, end) = token.group("string"), token.span("string")
    quote = string[:3] if string[:3] in ('"""', "'''") else string[0]
    is_closed = len(string) >= 2 * len(quote) and string.endswith(quote)
    return start + len(quote), end - len(quote) * is_closed


def _in_toml(text: str) -> Iterator[Span]:
    position = 0
    while True:
        token = _TOML_TOKEN.search(text, position)
        gap_end = token.start() if token else len(text)
        if gap_end - position >= _SHORTEST:
            yield from _by_shape(text, position, gap_end)
        if not token:
            return
        position, has_value = token.end(), True
        if token.group("comments"):
            yield from _in_comments(text, *token.span())
            has_value = False
        elif token.group("url"):
            yield from _in_prose(text, *token.span())
            has_value = False
        elif token.group("string"):
            start, end = _inside_quotes(token)
            yield from _in_prose(text, start, end)
            next_item = _SECRET_FLAG.match(text, start, end) and _TOML_NEXT_ITEM.match(text, position)
            position = next_item.end() if next_item else position
            has_value = bool(next_item or (token.group("assigns") and _SECRET_KEY.search(text, start, end)))
        if has_value:
            spans, position = _toml_value(text, position)
            yield from spans


def _toml_value(text: str, start: int) -> Tuple[List[Span], int]:
    """What to hide of the secret value at `start`, and where to go on from."""
    if text.startswith("[", start):
        return _toml_array(text, start)
    if _TOML_NOT_TEXT.match(text, start):
        return [], start
    actions = _TOML_ACTIONS.match(text, start)
    if actions:
        return [actions.span()], actions.end()
    item = _TOML_ITEM.match(text, start)
    spans = []
    if item and item.group("string"):
        first, last = _inside_quotes(item)
        spans, start = _keeping_bad_escape(text, first, last, _TOML_ESCAPED), item.end("string")
        if _TOML_ENDS.match(text, start):
            return spans, start
    end = _line_end(text, start, len(text))  # It lacks quotes, or holds one that is not escaped.
    return [*spans, (start, end)], end


def _toml_array(text: str, start: int) -> Tuple[List[Span], int]:
    spans: List[Span] = []
    depth = 0
    for item in _TOML_ITEM.finditer(text, start):
        if item.group("assigns") or item.group("bare") == "{":
            return spans, item.start()  # An inline table, or the key after an array left open.
        if item.group("string"):
            spans.append(_inside_quotes(item))
        elif item.group().startswith("#"):
            spans.append((item.start() + 1, item.end()))
        elif item.group("bare") and not _TOML_NOT_TEXT.match(item.group()):
            spans.append(item.span())
        depth += {"[": 1, "]": -1}.get(item.group(), 0)
        if not depth:
            return spans, item.end()
    return spans, len(text)


# Go templates of TOML

_ACTION = _pattern(r"\{\{(?:-\s)?(?:/\*)?((?:(?!\{\{)[\s\S])*?)(?:\*/)?(?:\s-)?\}\}")
_GO_STRING = _pattern(_DOUBLE_QUOTED + r"?|`[^`]*`?")
_NOT_ACTION = _pattern(r"[^\0]+")


def _in_template(text: str) -> Iterator[Span]:
    """The actions keep their keywords, or the template could no longer be followed."""
    blanked = _ACTION.sub(lambda action: "\0" * len(action.group()), text)
    spans = _merged(_in_toml(blanked))
    for span in spans:
        yield from (piece.span() for piece in _NOT_ACTION.finditer(blanked, *span))
    for action in reversed(list(_ACTION.finditer(text))):
        yield from _in_prose(text, *action.span(1))
        while spans and spans[-1][0] >= action.end():
            spans.pop()
        if spans and spans[-1][1] > action.start():
            for string in _GO_STRING.finditer(text, *action.span(1)):
                if not re.fullmatch(r".(?:%[a-z]|base).", string.group()):
                    yield string.start() + 1, string.end() - 1


# YAML and JSON


_YAML_STOPS = ("", r",\[\]{}")  # What else ends a plain scalar, outside brackets and inside them.
_YAML_PLAIN = r"[^\s:STOPS]*(?:(?::(?=\S)|[ \t]+(?=[^\s#:STOPS]|:\S))[^\s:STOPS]*)*"


def _yaml_token(stops: str) -> Pattern[str]:
    source = (
        r"(?P<line>[\r\n]\s*)|(?P<comment>#)|(?P<indicator>[-?:](?!\S)|---(?!\S))"
        r"|(?P<open>[\[{]+)|(?P<close>[\]}]+)|(?P<comma>,)"
        r"|(?P<property>[&*!][^\sSTOPS]*)|(?P<block>[|>][-+0-9]{0,2}(?=[ \t]*(?:#|\r|$)))"
        r"""|(?:(?P<quoted>"[^"\\]*(?:\\[\s\S][^"\\]*)*"|'[^']*(?:''[^']*)*')(?=[ \t]*(?:[,:#\]}\r]|$))"""
        r"""|(?P<unclosed>["'][^\r\n]*)"""
        r"|(?P<plain>\S" + _YAML_PLAIN + r"))(?P<assigns>[ \t]*:)?"
    )
    return _pattern(source.replace("STOPS", stops))


_YAML_TOKENS = [_yaml_token(stops) for stops in _YAML_STOPS]
_YAML_CONTINUATIONS = [
    _pattern((r"(?!:\s)[^\s#STOPS]" + _YAML_PLAIN + r"(?P<assigns>[ \t]*:)?").replace("STOPS", stops))
    for stops in _YAML_STOPS
]
_YAML_ESCAPED = _pattern(r'(?:[^\\]+|\\(?:[0abtnvfreNLP_/"\\\s]|x[0-9a-fA-F]{2}|[uU][0-9a-fA-F]{4}))*')
_YAML_LINE = _pattern(r"\s*[\r\n]([ \t]*)(?=\S)")
_YAML_ALIAS = _pattern(r"\*([^\s,\[\]{}]+)")
_YAML_ANCHOR = _pattern(r"&([^\s,\[\]{}]+)")
_YAML_SECRET_ALIAS = _pattern(_NAME + r"[\"']?[ \t]*:[ \t]+\*([\w.-]+)")
_YAML_COMMENTS = _pattern(_COMMENTS)
_LOOKS_LIKE_YAML = _pattern(r"""(?:---|\{(?!\{)|["']?[\w+-]+["']?[ \t]*:)""")
_FIRST_STATEMENT = _pattern(r"^(?:\xef\xbb\xbf)?[ \t]*(?=[^\s#\xef])")
_BYTE_ORDER_MARK = "\xef\xbb\xbf"


class _YamlScanner:
    """Hides every scalar that is a value under a secret's key, however deep."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = self.line_start = len(_BYTE_ORDER_MARK) * text.startswith(_BYTE_ORDER_MARK)
        self.begins_line = True
        self.brackets = self.parent_column = 0
        self.in_secret = self.on_secret_line = self.hides_next = False
        self.secret_column = self.secret_brackets = 0
        self.links = set(_YAML_ALIAS.findall(text)) & set(_YAML_ANCHOR.findall(text))
        self.secret_anchors = {"&" + name for name in _YAML_SECRET_ALIAS.findall(text)}

    def spans(self) -> Iterator[Span]:
        while True:
            token = _YAML_TOKENS[self.brackets > 0].search(self.text, self.position)
            if not token:
                return
            self.position, kind = token.end(), token.lastgroup
            if kind == "line":
                self.line_start = token.start() + len(token.group().rstrip(" \t"))
                self.begins_line, self.on_secret_line = True, False
                continue
            if kind == "comment":
                yield from self._comment(token.start())
                continue
            self._follow_structure(token)
            if kind == "property":
                self.hides_next = self.hides_next or token.group() in self.secret_anchors
                if self.in_secret and token.group()[1:] not in self.links:
                    yield token.start() + 1, token.end()  # A password that starts with `*`, `&` or `!`.
            elif kind == "block":
                yield from self._block_scalar()
            elif kind in ("quoted", "unclosed", "plain", "assigns"):
                yield from self._scalar(token)

    def _follow_structure(self, token: Match[str]) -> None:
        kind, column = token.lastgroup, token.start() - self.line_start
        if self.begins_line and not self.brackets and column + (token.group() == "-") <= self.secret_column:
            self.in_secret = False
        self.begins_line = False
        if kind == "open":
            self.brackets += len(token.group())
        elif kind == "close":
            self.brackets = max(0, self.brackets - len(token.group()))
        elif kind in ("indicator", "assigns"):
            self.parent_column = column
        if self.secret_brackets and self.brackets - (kind == "comma") < self.secret_brackets:
            self.in_secret = False

    def _comment(self, start: int) -> Iterator[Span]:
        if self.on_secret_line and self.in_secret:  # It may be the rest of a password.
            self.position = _line_end(self.text, start, len(self.text))
            yield start + 1, self.position
        else:
            comments = _YAML_COMMENTS.match(self.text, start)
            self.position = comments.end() if comments else self.position
            yield from _in_comments(self.text, start, self.position)

    def _block_scalar(self) -> Iterator[Span]:
        start = end = _line_end(self.text, self.position, len(self.text))
        line = _YAML_LINE.match(self.text, end)
        while line and len(line.group(1)) > self.parent_column:
            end = _line_end(self.text, line.end(), len(self.text))
            line = _YAML_LINE.match(self.text, end)
        yield from _in_prose(self.text, self.position, start)
        yield from (
            [(start, end)] if self.in_secret or self.hides_next else _in_comments(self.text, start, end)
        )
        self.position, self.hides_next = end, False

    def _end_of_plain(self, end: int) -> int:
        while True:
            line = _YAML_LINE.match(self.text, end)
            if not line or not (self.brackets or len(line.group(1)) > self.parent_column):
                return end
            more = _YAML_CONTINUATIONS[self.brackets > 0].match(self.text, line.end())
            if not more or more.group("assigns"):
                return end
            end = more.end()

    def _scalar(self, token: Match[str]) -> Iterator[Span]:
        style = "quoted" if token.group("quoted") else "plain" if token.group("plain") else "unclosed"
        start, end = token.span(style)
        start, end = start + (style != "plain"), end - (style == "quoted")
        if style == "plain" and not token.group("assigns"):
            end = self.position = self._end_of_plain(end)
        # In `token: a: b` the second colon is part of a password that lacks its quotes.
        is_key = token.group("assigns") and not (self.on_secret_line and not self.brackets)
        if not is_key and (self.in_secret or self.hides_next):
            start += style == "plain" and self.text[start] in "@`%|>"  # No scalar may start so.
            yield from _keeping_bad_escape(self.text, start, end, _YAML_ESCAPED)
        elif end - start >= _SHORTEST:
            # The lines of a scalar are folded into one, so a value runs to its end.
            yield from _by_shape(self.text, start, end)
            assignment = _first_assignment(self.text, start, end)
            yield from [(assignment.end(), end)] if assignment else []
        if is_key and not self.in_secret and _SECRET_KEY.search(self.text, start, end):
            self.in_secret = self.on_secret_line = True
            self.secret_column, self.secret_brackets = self.parent_column, self.brackets
        self.hides_next = not is_key and bool(_SECRET_FLAG.match(self.text, start, end))


def _is_yaml(path: str, text: str) -> bool:
    """k3s takes a file of any name."""
    first = _FIRST_STATEMENT.search(text)
    looks_like_it = first is not None and _LOOKS_LIKE_YAML.match(text, first.end()) is not None
    return looks_like_it or path.endswith((".yaml", ".yml", ".json"))


# Masking and refilling

_WHOLE_LINE = _pattern(r".+")
_TRIMMED_LINE = _pattern(r"\S(?:[^\r\n]*\S)?")
_QUOTED_PLACEHOLDER = _pattern(r"""(["'`]{0,5})(""" + PLACEHOLDER.pattern + r""")(?=(["'`]{0,5}))""")
_NEEDS_ESCAPES = _pattern(r"""["'`\\{}\x00-\x1f\x7f]""")


def _merged(spans: Iterable[Span]) -> List[Span]:
    merged: List[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _secrets(path: str, text: str) -> Iterator[Span]:
    # Hidden like a secret, so that every placeholder in the result is one of ours.
    yield from (lookalike.span() for lookalike in PLACEHOLDER.finditer(text))
    if text.startswith(("\xff\xfe", "\xfe\xff")):
        yield 2, len(text)  # UTF-16, in which no name would be found.
    elif path.endswith(".tmpl"):
        yield from _in_template(text)
    else:
        yield from _YamlScanner(text).spans() if _is_yaml(path, text) else _in_toml(text)


def mask(path: str, text: str) -> Tuple[str, Dict[str, str]]:
    """The text with its secrets replaced and its syntax kept, and what each placeholder hides."""
    # It ties a placeholder to its file. Made from the text, it would confirm a guess at a password.
    tag = hashlib.sha256(path.encode("utf-8", "surrogatepass")).hexdigest()[:8]
    hidden: Dict[str, str] = {}
    pieces, position = [], 0
    for span in _merged(_secrets(path, text)):
        # Line by line, so that errors further down keep their line numbers.
        has_lines = _line_end(text, *span) < span[1]
        for secret in (_TRIMMED_LINE if has_lines else _WHOLE_LINE).finditer(text, *span):
            placeholder = "masked-{}-{}-secret".format(tag, len(hidden))
            hidden[placeholder] = secret.group()
            pieces += [text[position : secret.start()], placeholder]
            position = secret.end()
    return "".join(pieces) + text[position:], hidden


def refill(path: str, masked: str, original: str) -> str:
    """Put the secrets of `original` into `masked`, which is an edit of its masked form."""
    if PLACEHOLDER.search(path):
        raise Failure("{}: part of this name was masked as a secret, so nothing was written".format(path))
    unedited, hidden = mask(path, original)
    quotes = {name: (before, after) for before, name, after in _QUOTED_PLACEHOLDER.findall(unedited)}
    old_lines = set(unedited.splitlines())
    for line in set(masked.splitlines()) - old_lines:
        for before, name, after in _QUOTED_PLACEHOLDER.findall(line):
            keeps_quotes = before and quotes.get(name) == (before, after)
            if name in hidden and not keeps_quotes and _NEEDS_ESCAPES.search(hidden[name]):
                raise Failure(
                    "{}: the edit would change how a secret is quoted, so the file was not written; "
                    "make the change by hand".format(path)
                )

    def reveal(placeholder: Match[str]) -> str:
        if placeholder.group() not in hidden:
            raise Failure("{}: a masked secret has no original, so the file was not written".format(path))
        return hidden[placeholder.group()]

    return PLACEHOLDER.sub(reveal, masked)


# Logs

# A log escapes quotes once for each program that passed the message on.
_LOG_VALUE = _pattern(
    r"""(?P<triple>(?:\\{0,7}"){3}|''')[\s\S]*?(?:(?P=triple)|\Z)"""
    r"""|(?P<quote>\\{0,7}["']).*?(?:(?<!\\)(?P=quote)(?=[\s,;:)}\]]|\\n|"(?:\s|\Z)|\Z)|$)"""
    r"""|\[[\s\S]*?(?:\](?![^\s,;)}"'\\])|\Z)"""
    r"|(?:[|>][-+0-9]*)?\r?(?:\n[ \t]+\S.*)+"
    r"|(?<== ).+"  # A line of TOML, quoted by its parser.
    r"|(?:(?i:bearer|basic|digest|token) )?\S+"
)
# How parsers quote a value without its key: go-toml, then go-yaml.
_LOG_QUOTATION = _pattern(r"Can't convert (.*)|cannot unmarshal !!\w+ (`.*)")


def scrub(log: str) -> str:
    """A program's output without its secrets, for good."""
    spans = list(_by_shape(log, 0, len(log)))
    for quotation in _LOG_QUOTATION.finditer(log):
        start, end = quotation.span(quotation.lastindex or 0)
        closer = log.rfind("(" if quotation.group(1) else " into ", start, end)
        spans.append((start, end if closer < 0 else closer))
    assignment = _ASSIGNMENT.search(log)
    while assignment:
        value = _LOG_VALUE.match(log, assignment.end())
        spans += [value.span()] if value else []
        assignment = _ASSIGNMENT.search(log, (value or assignment).end())
    pieces, position = [], 0
    for start, end in _merged(spans):
        pieces += [log[position:start], "***"]
        position = end
    return "".join(pieces) + log[position:]
