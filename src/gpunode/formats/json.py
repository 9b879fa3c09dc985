"""JSON as Go reads it, and edits that keep its order, indentation and line endings."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpunode.errors import BadFileError, LimitError
from gpunode.formats import limits
from gpunode.formats.toml import Key, Table
from gpunode.onhost import encoding
from gpunode.onhost.system import go_json

_SPACE = re.compile(r"[ \t\r\n]*")
_SEPARATOR = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*")
_DEFAULT_INDENT = "    "


def parse(text: str) -> Table:
    """Parse a JSON object, or raise `BadFileError`. An empty file is an empty object."""
    limits.check_text(text, limits.MAX_EDITED_BYTES)
    text = encoding.without_mark(text)
    if line := encoding.line_not_utf_8(text):
        raise BadFileError("not valid JSON: it is not UTF-8", line)
    if not text.strip():
        return {}
    try:
        pairs = json.loads(text, object_pairs_hook=go_json.Pairs, parse_constant=_refuse_constant)
        if not isinstance(pairs, go_json.Pairs):
            raise BadFileError("not a JSON object", 1)
        document = go_json.merged(pairs)
    except json.JSONDecodeError as error:
        raise BadFileError(f"not valid JSON: {_cause(text, error)}", error.lineno) from None
    except RecursionError:
        raise LimitError(limits.TOO_DEEP) from None
    except ValueError:  # Python refuses to read thousands of digits.
        raise BadFileError("not valid JSON: a number is too long") from None
    limits.check_depth(document)
    return document


def _refuse_constant(name: str) -> None:
    raise BadFileError(f"not valid JSON: {name} is not a value")


def _cause(text: str, error: json.JSONDecodeError) -> str:
    before, rest = text[: error.pos].rstrip(), text[error.pos :]
    if rest.startswith(("#", "//", "/*")):
        return "it cannot hold comments"
    if rest.startswith(("'", "\u201c", "\u201d")):
        return 'strings need plain double quotes (")'
    if (before.endswith(",") and rest.startswith(("}", "]"))) or re.match(r",\s*[}\]]", rest):
        return "a comma follows the last item"
    if error.msg == "Extra data":
        return "more text follows the first object; put all the keys in one object"
    return error.msg.removesuffix(" at").removesuffix(" starting")


@dataclass(frozen=True)
class _Member:
    name: str
    start: int
    value_start: int
    end: int


def _skip(pattern: re.Pattern[str], text: str, place: int) -> int:
    found = pattern.match(text, place)
    return found.end() if found else place


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """Return the members of the object at `opening`, and where it closes. The text must be valid."""
    decode, members = json.JSONDecoder().raw_decode, []
    place = _skip(_SPACE, text, opening + 1)
    while text[place] != "}":
        name, name_end = decode(text, place)
        value_start = _skip(_SEPARATOR, text, name_end)
        members.append(_Member(name, place, value_start, decode(text, value_start)[1]))
        place = _skip(_SEPARATOR, text, members[-1].end)
    return members, place


def _indent_at(text: str, place: int) -> str:
    start = text.rfind("\n", 0, place) + 1
    return text[start : _skip(re.compile(r"[ \t]*"), text, start)]


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.top = text.index("{")
        members, _ = _members(text, self.top)
        self.is_one_line = bool(members) and "\n" not in text[self.top : members[-1].start]
        starts = (member.start for member in members)
        indents = [_indent_at(text, start) for start in starts if "\n" in text[self.top : start]]
        self.step = indents[0].removeprefix(_indent_at(text, self.top)) if indents else _DEFAULT_INDENT

    def _splice(self, start: int, end: int, new: str) -> str:
        return self.text[:start] + new + self.text[end:]

    def _written(self, value: Any, indent: str | None) -> str:
        if indent is None:
            return json.dumps(value)
        return json.dumps(value, indent=self.step).replace("\n", self.newline + indent)

    def _holds(self, member: _Member, name: str) -> bool:
        is_object = self.text[member.value_start] == "{"
        return is_object and any(inner.name == name for inner in _members(self.text, member.value_start)[0])

    def with_value(self, key: Key, value: Any) -> str:
        opening = self.top
        for depth, name in enumerate(key):
            named = [member for member in _members(self.text, opening)[0] if member.name == name]
            rest = key[depth + 1 :]
            if not named:
                return self._with_member(opening, name, _nested(rest, value))
            holders = [member for member in named if depth == 0 and rest and self._holds(member, rest[0])]
            member = (holders or named)[-1]
            if not rest or self.text.startswith("null", member.value_start):
                indent = None if self.is_one_line else _indent_at(self.text, member.start)
                written = self._written(_nested(rest, value), indent)
                return self._splice(member.value_start, member.end, written)
            if self.text[member.value_start] != "{":
                raise BadFileError(f"{'.'.join(key[: depth + 1])} is not an object")
            opening = member.value_start
        return self.text

    def _with_member(self, opening: int, name: str, value: Any) -> str:
        members, closing = _members(self.text, opening)
        if self.is_one_line or (members and "\n" not in self.text[opening : members[-1].start]):
            place, comma = (members[-1].end, ", ") if members else (opening + 1, "")
            return self._splice(place, place, f"{comma}{json.dumps(name)}: {json.dumps(value)}")
        outer = _indent_at(self.text, opening)
        indent = _indent_at(self.text, members[-1].start) if members else outer + self.step
        line = f"{self.newline}{indent}{json.dumps(name)}: {self._written(value, indent)}"
        if members:
            return self._splice(members[-1].end, members[-1].end, "," + line)
        return self._splice(opening + 1, closing, line + self.newline + outer)

    def without(self, name: str) -> str:
        """Return the text without the first top-level member of that name."""
        members, closing = _members(self.text, self.top)
        index = [member.name for member in members].index(name)
        if index + 1 < len(members):
            return self._splice(members[index].start, members[index + 1].start, "")
        if index:
            return self._splice(members[index - 1].end, members[index].end, "")
        return self._splice(self.top + 1, closing, "")


def _nested(key: Key, value: Any) -> Any:
    return {key[0]: _nested(key[1:], value)} if key else value


def _put(document: Table, key: Key, value: Any) -> Table:
    inner = document.get(key[0])
    new = _put(inner if isinstance(inner, dict) else {}, key[1:], value) if key[1:] else value
    return {**document, key[0]: new}


def _spelled_out(document: Table) -> str:
    return json.dumps(document, sort_keys=True)


def set_values(text: str, values: Mapping[Key, Any], remove: tuple[str, ...] = ()) -> str:
    """Return the text with `values` set, and without the top-level keys in `remove`."""
    wanted = parse(text)
    if values and not encoding.without_mark(text).strip():
        text = encoding.mark_of(text) + ("{}\r\n" if "\r\n" in text else "{}\n")
    for key, value in values.items():
        if _spelled_out(edited := _put(wanted, key, value)) != _spelled_out(wanted):
            text, wanted = _Editor(text).with_value(key, value), edited
    for name in remove:
        wanted.pop(name, None)
        while name in parse(text):
            text = _Editor(text).without(name)
    limits.check_growth(text)
    if _spelled_out(parse(text)) != _spelled_out(wanted):
        raise BadFileError(
            "gpunode cannot edit this file without changing other parts of it; make the change by hand"
        )
    return text
