"""TOML: strict reading, and edits that touch only the lines that must change."""

import contextlib
import copy
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tomli
import tomlkit
from tomlkit.exceptions import TOMLKitError

from gpunode.errors import BadFileError
from gpunode.formats import limits
from gpunode.onhost.masking import PLACEHOLDER

Key = tuple[str, ...]
Table = dict[str, Any]

BYTE_ORDER_MARK = "\ufeff"
MAX_EDITED_TABLES = 32

_STRUCTURE = re.compile(
    r'''(?s)"""(?:[^\\]|\\.)*?(?:"{3,5}|\\?\Z)|"(?:[^"\\\n]|\\.)*"?'''
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*|[\[\]{}.,=\n]"
)
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def parse(text: str) -> Table:
    """With tomli, which is strict and names the line; tomlkit lets some duplicate tables pass."""
    limits.check_text(text, limits.MAX_EDITED_BYTES)
    _check_nesting(text)
    try:
        table = tomli.loads(text.removeprefix(BYTE_ORDER_MARK))
    except tomli.TOMLDecodeError as error:
        where = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", str(error))
        reason = str(error)[: where.start()] if where else str(error)
        line = int(where[1]) if where and where[1] else len(text.splitlines())
        raise BadFileError(f"not valid TOML: {reason}", line) from None
    except ValueError:  # Python refuses to read thousands of digits.
        raise BadFileError("not valid TOML: an integer does not fit in 64 bits") from None
    values = list(limits.values_in(table))
    if len(values) > limits.MAX_TOML_VALUES:
        raise BadFileError(f"more than {limits.MAX_TOML_VALUES} values and tables, which is gpunode's limit")
    if any(isinstance(value, int) and not fits_64_bits(value) for value in values):
        raise BadFileError("not valid TOML: an integer does not fit in 64 bits")
    return table


def fits_64_bits(number: int) -> bool:
    return -(2**63) <= number < 2**63


def _check_nesting(text: str) -> None:
    """Before parsing, whose cost grows with the square of a dotted key's length."""
    brackets = dots = 0
    for token in _STRUCTURE.finditer(text):
        if token[0][0] not in "\"'#":
            dots = dots + 1 if token[0] == "." else 0
            brackets = max(0, brackets + (token[0] in "[{") - (token[0] in "]}"))
            if max(brackets, dots) > limits.MAX_DEPTH:
                raise BadFileError(limits.TOO_DEEP, limits.line_of(text, token.start()))


def lookup(table: Mapping[str, Any], key: Key) -> Any:
    """The value at `key`, or None."""
    value: Any = table
    for part in key:
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def table_at(table: Mapping[str, Any], key: Key) -> Table:
    value = lookup(table, key)
    return value if isinstance(value, dict) else {}


def leaves(table: Mapping[str, Any], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def same(one: Any, other: Any) -> bool:
    """Equality that tells true from 1, as the programs that read these files do."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def literal(value: Any) -> str:
    """On one line, and in TOML 1.0: tomlkit may use escapes that the engines' parsers do not know."""
    if isinstance(value, str):
        return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda found: _escape(found[0]), value) + '"'
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dotted((key,))} = {literal(one)}" for key, one in value.items()) + "}"
    return str(tomlkit.item(value).as_string())


def _escape(character: str) -> str:
    return _ESCAPES.get(character, f"\\u{ord(character):04x}")


def dotted(key: Key) -> str:
    return ".".join(part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else literal(part) for part in key)


def set_values(text: str, values: Mapping[Key, Any]) -> str:
    if set(PLACEHOLDER.findall(repr(values))) - set(PLACEHOLDER.findall(text)):
        raise BadFileError("the change would copy a secret of another file into it; make it by hand")
    mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
    body = text.removeprefix(mark)
    windows = "\r\n" in body and "\n" not in body.replace("\r\n", "")
    if windows:
        body = body.replace("\r\n", "\n")
    # Each step parses the whole file several times, so it takes all the neighbouring keys of a table.
    steps = [
        (table, {key[-1]: values[key] for key in keys})
        for table, keys in itertools.groupby(values, key=lambda key: key[:-1])
    ]
    if len({table for table, _ in steps}) > MAX_EDITED_TABLES:
        raise BadFileError(
            f"the change touches more than {MAX_EDITED_TABLES} tables, which is gpunode's limit"
        )
    for table, in_table in steps:
        body = _set_in_table(body, table, in_table)
    return mark + (body.replace("\n", "\r\n") if windows else body)


def _set_in_table(text: str, key: Key, values: Table) -> str:
    wanted = parse(text)
    values = {name: value for name, value in values.items() if not same(lookup(wanted, (*key, name)), value)}
    if not values:
        return text
    first = dotted((*key, next(iter(values))))
    is_new_table = lookup(wanted, key) is None
    table = wanted
    for depth, part in enumerate(key, start=1):
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            raise BadFileError(f"{dotted(key[:depth])} is not a table, so {first} cannot be set")
    for name, value in values.items():
        if isinstance(table.get(name), dict):
            raise BadFileError(f"{dotted((*key, name))} is a table, so it cannot be set to {literal(value)}")
    start = _with_final_newline(text) if values.keys() - table.keys() else text
    table.update(copy.deepcopy(values))

    # tomlkit can move or lose lines of split and inline tables, so no result is taken on trust.
    ways: list[Callable[[str, Key, Table], str]] = [_edit_in_place, _append_table]
    if is_new_table:
        ways.reverse()
    results: list[tuple[int, str]] = []
    for way in ways:
        try:
            result = way(start, key, values)
        except (TOMLKitError, ValueError, TypeError):
            continue
        limits.check_growth(result)
        with contextlib.suppress(BadFileError):
            if _spelled_out(parse(result)) == _spelled_out(wanted):
                results.append((_lines_disturbed(text, result), result))
        if results and results[-1][0] == 0:
            break
    if not results:
        raise BadFileError(f"{first} cannot be set without disturbing the rest; set it by hand")
    return min(results, key=lambda result: result[0])[1]


def _spelled_out(table: Table) -> dict[Key, str]:
    return {key: repr(value) for key, value in leaves(table)}


def _lines_disturbed(before: str, after: str) -> int:
    """The old lines from the first difference to the last. A true diff can take minutes."""
    old, new = before.split("\n"), after.split("\n")
    return max(0, len(old) - _alike_at_start(old, new) - _alike_at_start(old[::-1], new[::-1]))


def _alike_at_start(one: list[str], other: list[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _with_final_newline(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


def _edit_in_place(text: str, key: Key, values: Table) -> str:
    document = tomlkit.parse(text)
    table: Any = document
    for part in key:
        if part not in table:
            is_inline = isinstance(table, tomlkit.items.InlineTable)
            table[part] = tomlkit.inline_table() if is_inline else tomlkit.table()
        table = table[part]
    for name, value in values.items():
        table[name] = tomlkit.value(literal(value))
    return tomlkit.dumps(document)


def _append_table(text: str, key: Key, values: Table) -> str:
    gap = "\n" if text.strip() and not text.endswith("\n\n") else ""
    lines = "".join(f"{dotted((name,))} = {literal(value)}\n" for name, value in values.items())
    return f"{_with_final_newline(text)}{gap}[{dotted(key)}]\n{lines}"
