"""The TOML statements in a Go template, each with its lines. Nothing is executed."""

import bisect
import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpunode.errors import BadFileError
from gpunode.formats import toml
from gpunode.model.engines.k3s.template_actions import ACTION, OPENS

# Stands for what an action prints. Digits are valid in a key, in a string and as a value.
COMPUTED = "7070707070707070707"
_MOST_CONDITIONS = 64  # So that a long chain of `else if` does not take time in its square.

_PRINTS_NOTHING = re.compile(r"(if|range|with|define|block|end|else|template)\b|\$\w*\s*:?=")
# What such a block holds gives way to k3s's own, and so is not the user's fixed choice.
_GUARD = re.compile(r"\.ExtraRuntimes|\.DefaultRuntime|\$\w")
_TOKEN = re.compile(
    r'''(?s)""".*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|"(?:[^"\\\n]|\\[^\n])*"?|'[^'\n]*'?|#[^\n]*|[\[\]{}\n]'''
)


@dataclass(frozen=True)
class Statement:
    lines: range  # Counted from 0.
    table: toml.Key
    values: dict[toml.Key, Any] | None  # By their full keys. None for a table's header.
    is_closed: bool  # If not, a bracket has made one statement of the rest of the file.
    conditions: tuple[str, ...]  # Of the blocks around it, outermost first.

    @property
    def in_block(self) -> bool:
        return bool(self.conditions)

    @property
    def is_guarded(self) -> bool:
        return any(map(_GUARD.search, self.conditions))

    @property
    def keys(self) -> list[toml.Key]:
        return [self.table] if self.values is None else list(self.values)

    @property
    def declares(self) -> list[toml.Key]:
        """The tables that no other statement may then declare."""
        if self.values is None:
            return [self.table]
        return [key[:end] for key in self.values for end in range(len(self.table) + 1, len(key))]


def is_computed(value: object) -> bool:
    return COMPUTED in str(value)


def read(text: str) -> list[Statement]:
    plain, starts, states = _without_actions(text)
    statements: list[Statement] = []
    table: toml.Key = ()
    line = 0
    for place, source, is_closed in _split(plain):
        lines = range(line, line + source.count("\n") + 1)
        line = lines.stop
        words = source.strip()
        if not words or words.startswith("#"):
            continue
        values = None
        if words.startswith("["):
            table = _header(words)
        else:
            values = dict(toml.leaves(_assignment(words), table))
        first = place + len(source) - len(source.lstrip())
        conditions = states[bisect.bisect(starts, first) - 1]
        statements.append(Statement(lines, table, values, is_closed, conditions))
    return statements


def _without_actions(text: str) -> tuple[str, list[int], list[tuple[str, ...]]]:
    """Return the text without actions, where each stretch of it starts, and each stretch's conditions."""
    pieces, starts = [], [0]
    states: list[tuple[str, ...]] = [()]
    blocks: list[list[str]] = []  # An `else if` adds a condition to its block.
    position = 0
    for action in ACTION.finditer(text):
        printed = "" if _PRINTS_NOTHING.match(action[1]) else COMPUTED
        pieces.append(text[position : action.start()] + printed + "\n" * action[0].count("\n"))
        position = action.end()
        code = action[1].removesuffix("-").strip()
        if opened := OPENS.match(code):
            blocks.append([code[opened.end() :].strip()])
        elif blocks and (branch := re.match(r"else\b\s*(?:if|with)?", code)):
            blocks[-1][-1:] = [f"not {blocks[-1][-1]}", *filter(None, [code[branch.end() :].strip()])]
        elif re.match(r"end\b", code):
            del blocks[-1:]
        starts.append(starts[-1] + len(pieces[-1]))
        states.append(tuple(itertools.islice(itertools.chain(*blocks), _MOST_CONDITIONS)))
    return "".join(pieces) + text[position:], starts, states


def _split(text: str) -> Iterator[tuple[int, str, bool]]:
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth = max(0, depth + (token[0] in ("[", "{")) - (token[0] in ("]", "}")))
        if token[0] == "\n" and not depth:
            yield start, text[start : token.start()], True
            start = token.end()
    yield start, text[start:], not depth


def _header(source: str) -> toml.Key:
    with contextlib.suppress(BadFileError, ValueError):
        ((key, value),) = toml.leaves(toml.parse(source + "\nx = 0"))
        return (*key, COMPUTED) if isinstance(value, list) else key[:-1]
    return (COMPUTED,)


def _assignment(source: str) -> toml.Table:
    """Parse an assignment. If the value has branches in it and does not parse, keep only the key."""
    for attempt in (source, f"{source.partition('=')[0]} = {COMPUTED}"):
        with contextlib.suppress(BadFileError):
            return toml.parse(attempt)
    return {COMPUTED: COMPUTED}
