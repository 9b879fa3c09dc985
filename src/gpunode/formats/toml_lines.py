"""The positions of each header and each `key = value` in a valid TOML text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import tomli

Key = tuple[str, ...]

# Strings and comments whole, so that what they hold is never taken for structure.
TOKEN = re.compile(
    r'''(?s)"""(?:[^\\]|\\.)*?(?:"{3,5}|\\?\Z)|"(?:[^"\\\n]|\\.)*"?'''
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\r\n]*|[\[\]{}.,=\n]"
)


@dataclass(frozen=True)
class Statement:
    table: Key  # The header that it is, or stands under.
    key: Key  # From the top of the file.
    start: int  # Of its first line.
    end: int  # After its last line break.
    indent: str
    value: slice | None  # None for a header.


def statements(text: str) -> Iterator[Statement]:
    table: Key = ()
    for start, equals, stop, end in _spans(text):
        code = text[start:stop]
        indent = code[: len(code) - len(code.lstrip())]
        if equals is not None:
            value = slice(stop - len(text[equals + 1 : stop].lstrip()), stop)
            yield Statement(table, table + _key(text[start:equals]), start, end, indent, value)
        elif code:
            table = _key(code.strip().strip("[]"))
            yield Statement(table, table, start, end, indent, None)


def _spans(text: str) -> Iterator[tuple[int, int | None, int, int]]:
    """Yield each logical line's start, its first `=`, the end of its code, and its end."""
    start = depth = 0
    equals = comment = None
    for token in TOKEN.finditer(text + "\n"):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth:
            continue
        if token[0] == "=" and equals is None:
            equals = token.start()
        elif token[0].startswith("#"):
            comment = token.start()
        elif token[0] == "\n":
            code = text[start : token.start() if comment is None else comment].rstrip()
            yield start, equals, start + len(code), min(token.end(), len(text))
            start, equals, comment = token.end(), None, None


def without_entry(inline: str, key: Key) -> str:
    """Remove a key from an inline table, which tomlkit cannot do for a key with several dots."""
    depth, start, equals = 0, 1, 0
    for token in TOKEN.finditer(inline):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth == 1 and token[0] == "=":
            equals = token.start()
        elif (depth == 0 or (depth == 1 and token[0] == ",")) and equals > start:
            name, end = _key(inline[start:equals]), token.start()
            if name == key and depth:
                return inline[:start] + inline[token.end() :]
            if name == key:
                return inline[:start].removesuffix(",") + inline[end:]
            if name == key[: len(name)]:
                brace = inline.index("{", equals)
                return inline[:brace] + without_entry(inline[brace:end], key[len(name) :]) + inline[end:]
            start = token.end()
    return inline


def _key(spelling: str) -> Key:
    parts = []
    nested = tomli.loads(f"{spelling} = 0")
    while nested:
        ((part, nested),) = nested.items()
        parts.append(part)
    return tuple(parts)


def holder_of(lines: list[Statement], key: Key) -> Statement | None:
    """Return the statement that sets `key`, or that sets an inline table around it."""
    return next((line for line in lines if line.value and line.key == key[: len(line.key)]), None)
