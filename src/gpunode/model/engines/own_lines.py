"""The lines that `gpu_containerd_config` has in a file or template, which are their own record.

Each ends in a mark. One that took the place of another has the old one above it, as a comment.
"""

import re
from dataclasses import dataclass
from typing import Any

from gpunode.errors import BadFileError
from gpunode.formats import limits, toml
from gpunode.formats.toml import Key
from gpunode.model import microk8s_template
from gpunode.model.containerd_keys import spelling
from gpunode.model.edits import SetToml
from gpunode.model.engines.k3s import statements
from gpunode.model.engines.k3s.statements import Statement
from gpunode.model.engines.k3s.template_edits import parse_template
from gpunode.onhost import encoding
from gpunode.onhost.redact.allow_list import MADE_MARK, OWN_MARK, REPLACED_MARK

_MARK = re.compile(rf"[ \t]+{OWN_MARK}(?=[ \t]*\r?$)")
_REPLACED = re.compile(rf"^([ \t]*){REPLACED_MARK} ?")
_BASE = re.compile(r"""\{\{-?\s*template\s+["`]base""")
_BLOCK_ACTION = re.compile(
    r"\{\{-|-\}\}|\{\{\s*(if|range|with|else|end|define|block|template|/\*|\$\w* *:?=)"
)


def _as_toml(path: str, text: str) -> str:
    return microk8s_template.render(text) if path.endswith("/containerd-template.toml") else text


class Lines:
    """A text by lines and statements. Each change returns the new text."""

    def __init__(self, path: str, text: str) -> None:
        self._mark, body = encoding.mark_of(text), encoding.without_mark(text)
        self._newline = "\r\n" if "\r\n" in body else "\n"
        self._lines: list[str] = re.findall(r"[^\n]*\n|[^\n]+", body)
        if path.endswith(".tmpl"):
            self.statements = parse_template(path, text).statements
        else:
            toml.parse(_as_toml(path, body))
            self.statements = statements.read(_as_toml(path, body).replace("{{", "{\\u007B"))

    def _is_ours(self, statement: Statement) -> bool:
        return bool(_MARK.search(self._lines[statement.lines[-1]]))

    @property
    def own(self) -> dict[Key, Any]:
        marked = filter(self._is_ours, self.statements)
        return {key: value for found in marked for key, value in (found.values or {}).items()}

    @property
    def values(self) -> dict[Key, Any]:
        return {key: value for found in self.statements for key, value in (found.values or {}).items()}

    def _with(self, start: int, stop: int, new: list[str]) -> str:
        pieces = [*self._lines[:start], *new]
        if new:
            pieces = [line if line.endswith("\n") else line + self._newline for line in pieces]
        return self._mark + "".join(pieces + self._lines[stop:])

    def _indent(self, statement: Statement) -> str:
        line = self._lines[statement.lines.start]
        return line[: len(line) - len(line.lstrip())]

    def _holder(self, key: Key) -> Statement | None:
        return next((found for found in self.statements if key in (found.values or {})), None)

    def released(self, key: Key) -> str:
        """Take our line for the key out, and put back the one that it replaced."""
        ours = next(
            found for found in self.statements if key in (found.values or {}) and self._is_ours(found)
        )
        start = ours.lines.start
        while start and _REPLACED.match(self._lines[start - 1]):
            start -= 1
        old = [_REPLACED.sub(r"\1", line) for line in self._lines[start : ours.lines.start]]
        return self._with(start, ours.lines.stop, old)

    def without_an_empty_table(self) -> str | None:
        """Take out a header of ours that has no key left. None if there is none."""
        used = {found.table for found in self.statements if found.values is not None}
        for header in self.statements:
            if header.values is None and header.table not in used and self._is_ours(header):
                start = header.lines.start
                has_gap = start > 0 and not self._lines[start - 1].strip()
                return self._with(start - has_gap, header.lines.stop, [])
        return None

    def with_value(self, key: Key, value: Any) -> str:
        def line(table: Key, indent: str) -> str:
            return f"{indent}{toml.dotted(key[len(table) :])} = {spelling.literal(value)}  {OWN_MARK}"

        if holder := self._holder(key):
            self._refuse_odd(holder, key)
            start, stop = holder.lines.start, holder.lines.stop
            theirs = [] if self._is_ours(holder) else self._lines[start:stop]
            old = [re.sub(r"^[ \t]*", rf"\g<0>{REPLACED_MARK} ", text, count=1) for text in theirs]
            return self._with(start, stop, [*old, line(holder.table, self._indent(holder))])
        table = key[:-1]
        if beside := self._neighbour(table):
            self._refuse_odd(beside, key)
            return self._with(
                beside.lines.stop, beside.lines.stop, [line(beside.table, self._indent(beside))]
            )
        if not table:
            place = 1 if self._lines[:1] == [MADE_MARK + self._newline] else 0
            return self._with(place, place, [line((), "")])
        end = len(self._lines)
        return self._with(end, end, ["", f"[{toml.dotted(table)}]  {OWN_MARK}", line(table, "")])

    def _neighbour(self, table: Key) -> Statement | None:
        """Return the statement below which a new key of the table goes."""
        base = next((n for n, line in enumerate(self._lines) if _BASE.search(line)), len(self._lines))
        if not table:  # Below the base, a key would land in whichever table ends it.
            above = [found for found in self.statements if not found.table and found.lines.start < base]
            return next((found for found in reversed(above) if not found.in_block), None)
        own = [found for found in self.statements if found.table == table or table in found.declares]
        return next((found for found in reversed(own) if not found.in_block), own[0] if own else None)

    def _refuse_odd(self, statement: Statement, key: Key) -> None:
        source = "".join(self._lines[number] for number in statement.lines)
        is_replaced = key in (statement.values or {})
        is_inside = statement.table != key[:-1] and re.match(r"[^=]*=\s*\{(?!\{)", source)
        if statement.in_block or (is_replaced and _BLOCK_ACTION.search(source)):
            cause = "its table is mixed with template actions; take it out of them"
        elif is_inside:
            cause = "it belongs in an inline table, where it cannot be marked; give that table a [header]"
        elif is_replaced and len(statement.lines) > 1 and re.search("\"\"\"|'''", source):
            cause = "its text runs over several lines; put it on one"
        else:
            return
        raise BadFileError(f"{toml.dotted(key)} cannot be set, because {cause}", statement.lines.start + 1)


def own_values(path: str, text: str | None) -> dict[Key, Any]:
    return Lines(path, text).own if text and OWN_MARK in text else {}


def without(path: str, text: str, released: tuple[Key, ...]) -> str:
    for key in released:
        lines = Lines(path, text)
        text = lines.released(key) if key in lines.own else text
    while (tidier := Lines(path, text).without_an_empty_table()) is not None:
        text = tidier
    return text


@dataclass(frozen=True)
class SetOwn(SetToml):
    """An edit that sets marked values, and releases others. A file that was made only for them goes again."""

    released: tuple[Key, ...] = ()

    def apply(self, text: str | None) -> str | None:
        fresh = f"{MADE_MARK}\n{self.seed}"
        edited = without(self.path, fresh if text is None else text, self.released)
        wanted = {**Lines(self.path, edited).values, **self.values}
        for key, value in self.values.items():
            lines = Lines(self.path, edited)
            edited = edited if toml.same(lines.values.get(key), value) else lines.with_value(key, value)
        limits.check_growth(edited)
        if repr(sorted(Lines(self.path, edited).values.items())) != repr(sorted(wanted.items())):
            raise BadFileError("gpu_containerd_config cannot be set here without disturbing the rest")
        return None if edited.replace("\r\n", "\n") == fresh else edited
