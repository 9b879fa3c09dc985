"""TOML edits that touch only the lines that must change."""

import contextlib
import itertools
import re
from collections.abc import Mapping
from typing import Any

from gpunode.errors import BadFileError
from gpunode.formats import limits, toml
from gpunode.formats.toml import REMOVED, Key, Table, dotted, literal
from gpunode.formats.toml_lines import Statement, holder_of, statements, without_entry
from gpunode.onhost import encoding
from gpunode.onhost.redact.masking import PLACEHOLDER, scrub

MAX_EDITED_TABLES = 32


def set_values(text: str, values: Mapping[Key, Any]) -> str:
    """Return the text with `values` set, or raise `BadFileError` if that would disturb the rest."""
    for line in (f"{key[-1]} = {value!r}" for key, value in values.items()):
        if any(name not in text and name not in scrub(line) for name in PLACEHOLDER.findall(line)):
            raise BadFileError(
                "the change would copy a secret from another file into this file; make the change by hand"
            )
    body = encoding.without_mark(text)
    # Each step parses the whole file several times, so it takes all the neighbouring keys of a table.
    by_table = itertools.groupby(values.items(), key=lambda item: item[0][:-1])
    steps = [(table, dict(items)) for table, items in by_table]
    if len({table for table, _ in steps}) > MAX_EDITED_TABLES:
        raise BadFileError(
            f"the change touches more than {MAX_EDITED_TABLES} tables, which is gpunode's limit"
        )
    for table, in_table in steps:
        body = _set_in_table(body, table, in_table)
    return encoding.mark_of(text) + body


def _set_in_table(text: str, table: Key, values: Mapping[Key, Any]) -> str:
    from tomlkit.exceptions import TOMLKitError

    old = toml.parse(text)
    values = {
        key: value
        for key, value in values.items()
        if not toml.same(toml.lookup(old, key), None if value is REMOVED else value)
    }
    if not values:
        return text
    wanted = toml.with_values(old, values)
    try:
        result = _edited(text, table, values)
    except (TOMLKitError, ValueError, TypeError):
        result = text
    limits.check_growth(result)
    # No result is taken on trust.
    with contextlib.suppress(BadFileError):
        if _spelled_out(toml.parse(result)) == _spelled_out(wanted):
            return result
    first = dotted(next(iter(values)))
    raise BadFileError(f"gpunode cannot set {first} without changing other parts of the file; set it by hand")


def _spelled_out(table: Table) -> dict[Key, str]:
    return {key: repr(value) for key, value in toml.leaves(table)}


def _edited(text: str, table: Key, values: Mapping[Key, Any]) -> str:
    """Edit statement by statement, since tomlkit would move the lines of tables that are split."""
    lines = list(statements(text))
    around = holder_of(lines, table)
    if around and around.value:
        inner = {key[len(around.key) :]: value for key, value in values.items()}
        inline = _edited_inline(text[around.value], inner)
        return text[: around.value.start] + inline + text[around.value.stop :]
    written = {line.key: (line, line.value) for line in lines if line.value}
    if new := {key: value for key, value in values.items() if key not in written}:
        rest = {key: value for key, value in values.items() if key in written}
        text = _with_new_keys(text, lines, table, new)
        return _edited(text, table, rest) if rest else text
    for key in sorted(values, key=lambda key: -written[key][0].start):
        line, span = written[key]
        if values[key] is not REMOVED:
            text = text[: span.start] + literal(values[key]) + text[span.stop :]
        elif (comment := text[span.stop : line.end].lstrip(" \t")).startswith("#"):
            text = text[: line.start] + line.indent + comment + text[line.end :]
        else:
            text = text[: line.start] + text[line.end :]
    return text


def _edited_inline(text: str, values: Mapping[Key, Any]) -> str:
    import tomlkit

    kept = {key: value for key, value in values.items() if value is not REMOVED}
    for key in values.keys() - kept.keys():
        text = without_entry(text, key)
    document = tomlkit.parse(f"inline = {text}")
    for key, value in kept.items():
        table: Any = document["inline"]
        while len(key) > 1 and key[0] in table:
            table, key = table[key[0]], key[1:]
        for part in reversed(key[1:]):
            value = {part: value}
        table[key[0]] = tomlkit.value(literal(value))
    return tomlkit.dumps(document).removeprefix("inline = ")


def _with_new_keys(text: str, lines: list[Statement], table: Key, values: Mapping[Key, Any]) -> str:
    def rendered(under: Key, indent: str, keys: list[Key]) -> str:
        return "".join(f"{indent}{dotted(key[len(under) :])} = {literal(values[key])}\n" for key in keys)

    # The table's own header and keys, or the dotted keys that make it from further out.
    own = [line for line in lines if line.key[: len(table)] == table and len(line.table) <= len(table)]
    if table and not own:
        gap = "\n" if text.strip() and not re.search(r"\n\r?\n\Z", text) else ""
        return _inserted(text, len(text), f"{gap}[{dotted(table)}]\n{rendered(table, '', list(values))}")
    under, indent = (own[-1].table, own[-1].indent) if own else ((), "")
    start = own[0].start if table else 0
    headers = (line.start for line in lines if not line.value)
    end = next((header for header in headers if not table or header > start), len(text))
    usual = own[-1].end if own else _before_first_table(text, end)
    # A key goes below the line that has it commented out.
    several_lines = [line for line in own if line.value and "\n" in text[line.value]]
    commented = {
        hint[1]: hint.end()
        for hint in re.compile(r"(?m)^[ \t]*#+[ \t]*([\w-]+)[ \t]*=.*\n?").finditer(text, start, end)
        if under == table and (*table, hint[1]) in values
        if not any(line.start < hint.start() < line.end for line in several_lines)
    }
    places: dict[int, list[Key]] = {}
    for key in values:
        places.setdefault(commented.get(key[-1], usual), []).append(key)
    for place in sorted(places, reverse=True):
        text = _inserted(text, place, rendered(under, indent, places[place]))
    return text


def _before_first_table(text: str, header: int) -> int:
    """Return the place above the first header's comments, or below them if they open the file."""
    head = text[:header].split("\n")[:-1]
    comments = list(itertools.takewhile(str.strip, reversed(head)))
    if header == len(text) or len(comments) == len(head):
        return header
    return header - sum(len(line) + 1 for line in comments)


def _inserted(text: str, place: int, lines: str) -> str:
    """Insert `lines` with the line ending of the line above them, or else of the line below."""
    before, after = text[:place], text[place:]
    nearest = before.rfind("\n") if "\n" in before else text.find("\n")
    if before and not before.endswith("\n"):
        lines = "\n" + lines
    newline = "\r\n" if nearest > 0 and text[nearest - 1] == "\r" else "\n"
    return before + lines.replace("\n", newline) + after
