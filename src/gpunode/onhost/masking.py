"""Secrets leave the host as placeholders, and return to a file only here."""

import hashlib
import re
from typing import Dict, Iterator, Match, Tuple

from . import secret_text
from .failure import Failure
from .secret_text import Span, ascii_pattern
from .secret_toml import in_template, in_toml
from .secret_yaml import YamlScanner, is_yaml

PLACEHOLDER = re.compile(r"masked-[0-9a-f]{8}-[0-9]+-secret")

_WHOLE_LINE = ascii_pattern(r".+")
_TRIMMED_LINE = ascii_pattern(r"\S(?:[^\r\n]*\S)?")
_QUOTED_PLACEHOLDER = ascii_pattern(r"""(["'`]{0,5})(""" + PLACEHOLDER.pattern + r""")(?=(["'`]{0,5}))""")
_NEEDS_ESCAPES = ascii_pattern(r"""["'`\\{}\x00-\x1f\x7f]""")


def _secrets(path: str, text: str) -> Iterator[Span]:
    # Hidden like a secret, so that every placeholder in the result is one of ours.
    yield from (lookalike.span() for lookalike in PLACEHOLDER.finditer(text))
    if text.startswith(("\xff\xfe", "\xfe\xff")):
        yield 2, len(text)  # UTF-16, in which no name would be found.
    elif path.endswith(".tmpl"):
        yield from in_template(text)
    else:
        yield from YamlScanner(text).spans() if is_yaml(path, text) else in_toml(text)


def mask(path: str, text: str) -> Tuple[str, Dict[str, str]]:
    """The text with its secrets replaced and its syntax kept, and what each placeholder hides."""
    # It ties a placeholder to its file. Made from the text, it would confirm a guess at a password.
    tag = hashlib.sha256(path.encode("utf-8", "surrogatepass")).hexdigest()[:8]
    hidden: Dict[str, str] = {}
    pieces, position = [], 0
    for span in secret_text.without_overlaps(_secrets(path, text)):
        # Line by line, so that errors further down keep their line numbers.
        has_lines = secret_text.line_end(text, *span) < span[1]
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


# A log escapes quotes once for each program that passed the message on.
_LOG_VALUE = ascii_pattern(
    r"""(?P<triple>(?:\\{0,7}"){3}|''')[\s\S]*?(?:(?P=triple)|\Z)"""
    r"""|(?P<quote>\\{0,7}["']).*?(?:(?<!\\)(?P=quote)(?=[\s,;:)}\]]|\\n|"(?:\s|\Z)|\Z)|$)"""
    r"""|\[[\s\S]*?(?:\](?![^\s,;)}"'\\])|\Z)"""
    r"|(?:[|>][-+0-9]*)?\r?(?:\n[ \t]+\S.*)+"
    r"|(?<== ).+"  # A line of TOML, quoted by its parser.
    r"|(?:(?i:bearer|basic|digest|token) )?\S+"
)
# How parsers quote a value without its key: go-toml, then go-yaml.
_LOG_QUOTATION = ascii_pattern(r"Can't convert (.*)|cannot unmarshal !!\w+ (`.*)")


def scrub(log: str) -> str:
    """A program's output without its secrets, for good."""
    spans = list(secret_text.by_shape(log, 0, len(log)))
    for quotation in _LOG_QUOTATION.finditer(log):
        start, end = quotation.span(quotation.lastindex or 0)
        closer = log.rfind("(" if quotation.group(1) else " into ", start, end)
        spans.append((start, end if closer < 0 else closer))
    assignment = secret_text.ASSIGNMENT.search(log)
    while assignment:
        value = _LOG_VALUE.match(log, assignment.end())
        spans += [value.span()] if value else []
        assignment = secret_text.ASSIGNMENT.search(log, (value or assignment).end())
    pieces, position = [], 0
    for start, end in secret_text.without_overlaps(spans):
        pieces += [log[position:start], "***"]
        position = end
    return "".join(pieces) + log[position:]
