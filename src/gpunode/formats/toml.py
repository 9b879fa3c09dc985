"""TOML: strict reading, and its keys and values."""

import copy
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

import tomli

from gpunode.errors import BadFileError, LimitError
from gpunode.formats import limits
from gpunode.formats.toml_lines import TOKEN, holder_of, statements
from gpunode.onhost import encoding

Key = tuple[str, ...]
Table = dict[str, Any]

REMOVED = object()  # As a value to set: the key goes, and its comment stays.

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x20), 0x7F)}
_ESCAPES |= str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"})


def parse(text: str) -> Table:
    """Parse with tomli, which is strict and names the line; tomlkit lets some duplicate tables pass."""
    limits.check_text(text, limits.MAX_EDITED_BYTES)
    _check_nesting(text)
    try:
        table = tomli.loads(encoding.without_mark(text))
    except tomli.TOMLDecodeError as error:
        raise _syntax_error(encoding.without_mark(text), str(error)) from None
    except ValueError:  # Python refuses to read thousands of digits.
        raise BadFileError("not valid TOML: an integer does not fit in 64 bits") from None
    values = list(limits.values_in(table))
    if len(values) > limits.MAX_TOML_VALUES:
        raise LimitError(f"more than {limits.MAX_TOML_VALUES} values and tables, which is gpunode's limit")
    if any(isinstance(value, int) and not fits_64_bits(value) for value in values):
        raise BadFileError("not valid TOML: an integer does not fit in 64 bits")
    return table


def _syntax_error(text: str, message: str) -> BadFileError:
    where = re.search(r" \(at (?:line (\d+), column (\d+)|end of document)\)$", message)
    reason = f"not valid TOML: {message[: where.start()] if where else message}"
    if not where or not where[1]:
        return BadFileError(reason, len(text.splitlines()))
    rest = text.replace("\r\n", "\n").split("\n")[int(where[1]) - 1][int(where[2]) - 1 :]
    return BadFileError(reason + _likely_mistake(rest), int(where[1]))


def _likely_mistake(rest: str) -> str:
    """Name a mistake that an editor does not show. The text is not quoted, since it may be a secret."""
    if rest.startswith("\r"):
        return "; a line ends in CR alone, so save it with LF or CRLF"
    if rest.startswith("```"):
        return "; remove the Markdown fence that was pasted with the text"
    if re.match(r"(?i)(true|false|yes|no|on|off)\s*($|[#,}])", rest):
        return "; a boolean is true or false, in lower case"
    if rest[:1] and unicodedata.category(rest[0]) in ("Zs", "Cf", "Pi", "Pf", "Pd") and not rest[0].isascii():
        return f"; there is a {unicodedata.name(rest[0]).lower()} (U+{ord(rest[0]):04X}), so retype the line"
    return ""


def parse_1_0(text: str) -> Table:
    """Parse as the toolkit and containerd 1.x do, which refuse two things that TOML 1.1 allows."""
    table = parse(text)
    after_comma, end = False, 0
    for token in TOKEN.finditer(text):
        after_comma = after_comma and not text[end : token.start()].strip()
        reason = None
        if token[0] == "}" and after_comma:
            reason = "an inline table ends in a comma"
        elif token[0].startswith('"') and re.search(r"\\[ex]", token[0].replace("\\\\", "")):
            reason = r"\e and \x are not escapes"
        if reason:
            raise BadFileError(f"not valid TOML 1.0: {reason}", limits.line_of(text, token.start()))
        after_comma, end = token[0] == "," or (after_comma and token[0][0] in "#\n"), token.end()
    return table


def as_plain_utf_8(text: str) -> str:
    """Drop the byte-order mark, and escape the bytes of comments that are not UTF-8. No value changes."""

    def escaped(token: re.Match[str]) -> str:
        return encoding.escape_stray_bytes(token[0]) if token[0].startswith("#") else token[0]

    return TOKEN.sub(escaped, encoding.without_mark(text))


def line_of_key(text: str, key: Key) -> int | None:
    body = encoding.without_mark(text)
    holder = holder_of(list(statements(body)), key)
    return limits.line_of(body, holder.start) if holder else None


def fits_64_bits(number: int) -> bool:
    return -(2**63) <= number < 2**63


def _check_nesting(text: str) -> None:
    """Raise `LimitError` on deep nesting before parsing, whose cost is quadratic in a key's length."""
    brackets = dots = 0
    for token in TOKEN.finditer(text):
        if token[0][0] not in "\"'#":
            dots = dots + 1 if token[0] == "." else 0
            brackets = max(0, brackets + (token[0] in "[{") - (token[0] in "]}"))
            if max(brackets, dots) > limits.MAX_DEPTH:
                raise LimitError(limits.TOO_DEEP, limits.line_of(text, token.start()))


def lookup(table: Mapping[str, Any], key: Key) -> Any:
    """Return the value at `key`, or None."""
    value: Any = table
    for part in key:
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def table_at(table: Mapping[str, Any], key: Key) -> Table:
    value = lookup(table, key)
    return value if isinstance(value, dict) else {}


def leaves(table: Mapping[str, Any], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield the full key and the value of everything that is not a table."""
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def same(left: Any, right: Any) -> bool:
    """Compare two values, telling true from 1 as the programs that read these files do."""
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def inert_literal(value: Any) -> str:
    """Spell a value with each `{` escaped, so that no template sees an action or a `${...}` in its text."""
    return literal(value).replace("{", "\\u007B")


def literal(value: Any) -> str:
    """Spell a value on one line in TOML 1.0. tomlkit may use escapes that the engines do not know."""
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dotted((key,))} = {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    import tomlkit  # It is slow to import, and only an edit needs it.

    return str(tomlkit.item(value).as_string())


def dotted(key: Key) -> str:
    return ".".join(part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else literal(part) for part in key)


def with_values(table: Table, values: Mapping[Key, Any]) -> Table:
    """Return a copy of `table` as `set_values` would leave it."""
    result = copy.deepcopy(table)
    for key, value in values.items():
        if value is REMOVED:
            table_at(result, key[:-1]).pop(key[-1], None)
            continue
        inner = result
        for depth, part in enumerate(key[:-1], start=1):
            inner = inner.setdefault(part, {})
            if not isinstance(inner, dict):
                raise BadFileError(f"{dotted(key[:depth])} is not a table, so {dotted(key)} cannot be set")
        if isinstance(inner.get(key[-1]), dict):
            raise BadFileError(f"{dotted(key)} is a table, so it cannot be set to {literal(value)}")
        inner[key[-1]] = value
    return result
