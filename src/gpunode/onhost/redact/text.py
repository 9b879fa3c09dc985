"""What to hide of a string, a key or a comment, in any format.

Each function here, and each format's scanner, yields spans of a file's text. A span lies inside one value,
key or comment, so a valid file stays valid. What makes a file invalid is left out of the spans, so a broken
one stays broken at the same line. No scanner needs the file to parse, and each takes linear time.
"""

import json
import re
from typing import Any, Iterator, Optional, Pattern, Tuple, cast

from ..encoding import WIRE_MARK
from . import allow_list

Span = Tuple[int, int]

UNKNOWN = ("?", "?")  # The path of a value whose key cannot be told.
DEEPEST = 64  # Twice what the controller parses.


class _CompiledOnUse:
    """A lazy pattern: to compile them all takes longer than to mask a usual host's files."""

    def __init__(self, source: str) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        # A file comes as one character for each byte, and Unicode's `\s` would split a UTF-8 sequence.
        value = getattr(re.compile(self._source, re.ASCII | re.MULTILINE), name)
        setattr(self, name, value)
        return value


def ascii_pattern(source: str) -> Pattern[str]:
    return cast("Pattern[str]", _CompiledOnUse(source))


DOUBLE_QUOTED = r'"[^"\\\r\n]*(?:\\[^\r\n][^"\\\r\n]*)*"'
# What a word processor or a web page puts in place of a space, a quote or a dash.
LOOKALIKE = r"\xc2[\xa0\xab\xad\xbb]|\xe2\x80[\x80-\x9f\xaf]|" + WIRE_MARK
TRIVIAL = ascii_pattern(allow_list.TRIVIAL)

_UTF_8 = r"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_CONTROL = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f"
_UNUSUAL = ascii_pattern(r"[" + _CONTROL + r"\x80-\xff]")
_FLAW = ascii_pattern(_UTF_8 + r"|(?P<kept>[" + _CONTROL + r"\x80-\xff])")
NOT_UTF_8 = ascii_pattern(_UTF_8 + r"|(?P<kept>[\x80-\xff])")
_TRIMMED_LINE = ascii_pattern(r"\S(?:[^\r\n]*\S)?")
_LINE_END = ascii_pattern(r"[\r\n]|\Z")

_COMMENT = ascii_pattern(
    r"[#;]+[ \t]*(?:" + allow_list.MARK + r")?(?P<setting>(?P<name>[\w-]{1,80})[ \t]*=[ \t]*)?"
)
_NAME_PARTS = ascii_pattern(r"[_.*+${}-]+")
# A name has few digits, as in x509 or v1alpha1. A token has them all over.
_NAME_PART = ascii_pattern(r"[A-Za-z]{0,32}(?:[0-9]{1,4}(?:[A-Za-z]{1,16}[0-9]?)?)?")
_HOST_AND_PORT = ascii_pattern(r"([^:/?#]{0,200})(?::[0-9]{1,5})?(?=[/?#]|\Z)")
_SCHEME = ascii_pattern(r":\\?/\\?/")
_HOST = ascii_pattern(r"(?:\[[0-9a-fA-F:]+\]|(?P<name>[\w.-]*))(?::[0-9]{1,5}(?![^/?#\\]))?(?:\\?/)?")
_VARIABLE = ascii_pattern(r"(?P<harmless>" + allow_list.VARIABLE + r")=|(?P<name>[\w.-]{1,80})=(?=[^=])")


def line_end(text: str, start: int, end: int) -> int:
    found = _LINE_END.search(text, start, end)
    return found.start() if found else end


def all_of(text: str, start: int, end: int, keeping: Optional[Pattern[str]] = None) -> Iterator[Span]:
    """Hide a range line by line, but for what `keeping` matches as `kept` and its first forbidden byte."""
    kept = [hit.span() for hit in keeping.finditer(text, start, end) if hit.group("kept")] if keeping else []
    if _UNUSUAL.search(text, start, end):
        flaw = next((hit for hit in _FLAW.finditer(text, start, end) if hit.group("kept")), None)
        kept = sorted([*kept, flaw.span()]) if flaw else kept
    for stop, resume in [*kept, (end, end)]:
        for line in _TRIMMED_LINE.finditer(text, start, stop):
            if not TRIVIAL.fullmatch(line.group()):
                yield line.span()
        start = max(start, resume)


def in_comment(text: str, start: int, end: int, keeping: Optional[Pattern[str]] = None) -> Iterator[Span]:
    """Hide a comment, but for the key of a commented-out setting: an edit puts that key below it."""
    head = _COMMENT.match(text, start, end)
    assert head
    shown, name = head.end(), head.group("name")
    if name and not allow_list.TOML.has_name(name.lower()):
        is_switch = is_name(name) and text[shown:end].rstrip() in ("true", "false")
        shown = shown if is_switch else head.start("setting")
    return all_of(text, shown, end, keeping)


def in_harmless(text: str, start: int, end: int) -> Iterator[Span]:
    """Hide the login, path and query of an address, which may be secret even under a harmless key."""
    if text.startswith(("/", "@/", "\\/"), start):
        return
    scheme = _SCHEME.search(text, start, end)
    position = scheme.end() if scheme else start
    is_local = text.startswith(("unix:", "file:"), start)
    # People leave `@`, `/` and `#` unescaped in a password, so a login runs to the last `@`.
    digest = text.find("@sha256:", position, end)
    at = -1 if is_local else text.rfind("@", position, end if digest < 0 else digest)
    query = text.find("?", position, end)
    if 0 <= query < at:  # There is no telling which of the two is part of the other.
        yield from all_of(text, position, end)
        return
    if at >= 0:
        yield from all_of(text, position, at)
        position = at + 1
    host = _HOST.match(text, position, end) if scheme and not is_local else None
    if host:
        yield from all_of(text, host.end() if is_name(host.group("name") or "") else position, end)
    elif query >= 0:
        yield from all_of(text, query + 1, end)


def in_variable(text: str, start: int, end: int, keeping: Optional[Pattern[str]] = None) -> Iterator[Span]:
    """Hide the value of one `NAME=value` in a list, unless the variable is harmless."""
    found = _VARIABLE.match(text, start, end)
    if found and found.group("harmless"):
        return in_harmless(text, found.end(), end)
    return all_of(text, found.end() if found and is_name(found.group("name")) else start, end, keeping)


def is_name(key: str) -> bool:
    """Return whether a key reads as a name, and not as a token."""
    return len(key) <= 200 and all(map(_NAME_PART.fullmatch, _NAME_PARTS.split(key)))


def unquoted(key: str) -> str:
    """Return a key without its quotes and escapes, as the allow-list spells it."""
    if key.startswith('"') and "\\" in key:
        try:
            return str(json.loads(re.sub(r"\\U0000", r"\\u", key)))
        except ValueError:
            return key
    return key[1:-1] if key.startswith(('"', "'")) else key


def in_key(text: str, start: int, end: int, table: str, keeping: Optional[Pattern[str]]) -> Iterator[Span]:
    """Hide a key unless it reads as a name or as a host. `table` is the key above it."""
    name = unquoted(text[start:end])
    if is_name(name):
        return iter(())
    if text[start] in "\"'":
        start, end = start + 1, end - 1
    if table == "runtimes" or _SCHEME.search(text, start, end):  # A pod or a flag names the handler too.
        return in_harmless(text, start, end)
    host = _HOST_AND_PORT.match(text, start, end)
    shown = min(host.end() + 1, end) if host and is_name(host.group(1)) and "@" not in name else start
    return all_of(text, shown, end, keeping)
