"""What a containerd template of k3s or RKE2 will render, as far as its text tells."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpunode.errors import BadFileError, LimitError
from gpunode.formats import blocks, limits, toml
from gpunode.model.engine import CRI_TABLES, runtimes_key
from gpunode.model.engines.k3s import statements as k3s_statements
from gpunode.model.engines.k3s.statements import COMPUTED, Statement, is_computed
from gpunode.model.engines.k3s.template_actions import Facts
from gpunode.onhost.encoding import without_mark

_ACTION = r"\{\{-?\s*"
_BLOCK_ACTION = _ACTION + r"(if|range|with|define|block|end)\b"
_BASE = _ACTION + r'template\s+["`]base["`]'
_RUNTIMES_LOOP = _ACTION + r"range\b[^{}]*\.ExtraRuntimes"
_K3S_CGROUP = "{{ .SystemdCgroup }}"

_OPT = ("plugins", "io.containerd.internal.v1.opt")
IMAGES = ("plugins", "io.containerd.cri.v1.images")
# The tables that the base declares in every release and whatever its settings. See also `base_template`.
BASE_TABLES: dict[int, list[toml.Key]] = {
    2: [_OPT, CRI_TABLES[2], (*CRI_TABLES[2], "containerd")],
    3: [_OPT, CRI_TABLES[2], CRI_TABLES[3], IMAGES, (*IMAGES, "pinned_images")],
}


def handlers_in(statements: list[Statement], version: int) -> dict[str, str]:
    """Return the handlers whose names are written out, with their binaries: "" for a computed binary."""
    prefix = runtimes_key(version)
    handlers: dict[str, str] = {}
    for statement in statements:
        for key in statement.keys:
            name, *rest = key[len(prefix) :] or [COMPUTED]
            if key[: len(prefix)] == prefix and not is_computed(name):
                handlers.setdefault(name, "")
                if statement.values and [part.lower() for part in rest] == ["options", "binaryname"]:
                    binary = statement.values[key]
                    handlers[name] = "" if is_computed(binary) else str(binary)
    return handlers


@dataclass(frozen=True)
class Template:
    text: str
    users_text: str  # Without Go's comments and our block, and line for line like `text`.
    our_text: str
    base_version: int

    @classmethod
    def parse(cls, text: str, base_version: int) -> "Template":
        limits.check_text(text, limits.MAX_EDITED_BYTES)
        body = without_mark(text)
        before, ours, after = blocks.split(body)
        gap = body[len(before) : len(body) - len(after)]
        users_text = re.sub(
            rf"(?s){_ACTION}/\*.*?(\*/\s*-?\}}\}}|\Z)",
            lambda comment: _line_breaks(comment[0]) if comment[1] else "{{",
            before + _line_breaks(gap) + after,
        )
        if lone := re.search(r"\r(?!\n|\Z)", users_text):
            reason = "a line ends in a carriage return alone; save the file with LF or CRLF"
            raise BadFileError(reason, limits.line_of(users_text, lone.start()))
        _check_actions(users_text)
        _check_toml(users_text)
        template = cls(text, users_text, ours, base_version)
        _check_statements(template)
        return template

    @cached_property
    def statements(self) -> list[Statement]:
        return k3s_statements.read(self.users_text)

    @cached_property
    def values(self) -> dict[toml.Key, Any]:
        """The values that the user sets, except those that give way to k3s's own."""
        unguarded = (statement.values or {} for statement in self.statements if not statement.is_guarded)
        return {key: value for values in unguarded for key, value in values.items()}

    @cached_property
    def version(self) -> int:
        """The config version that it renders."""
        declared = self.values.get(("version",))
        return self.base_version if self.extends_base else declared if declared in (2, 3, 4) else 1

    @cached_property
    def our_handlers(self) -> dict[str, str]:
        return handlers_in(k3s_statements.read(self.our_text), self.version)

    @cached_property
    def users_handlers(self) -> dict[str, str]:
        return handlers_in(self.statements, self.version)

    @cached_property
    def base_line(self) -> int | None:
        base = re.search(_BASE, self.users_text)
        return base and limits.line_of(self.users_text, base.start()) - 1

    @property
    def extends_base(self) -> bool:
        return self.base_line is not None

    @property
    def has_actions(self) -> bool:
        return "{{" in self.users_text

    @property
    def lists_detected(self) -> bool:
        """Whether it renders a handler for each runtime that k3s detects."""
        return self.extends_base or bool(re.search(_RUNTIMES_LOOP, self.users_text))

    @property
    def follows_default_runtime(self) -> bool:
        return self.extends_base or bool(re.search(r"\.DefaultRuntime\b", self.users_text))

    @property
    def runtimes_key(self) -> toml.Key:
        return runtimes_key(self.version)

    @property
    def default_key(self) -> toml.Key:
        return (*self.runtimes_key[:-1], "default_runtime_name")

    @property
    def fixed_default(self) -> str | None:
        name = self.values.get(self.default_key)
        return name if isinstance(name, str) and name and not is_computed(name) else None

    @property
    def systemd_cgroup(self) -> str:
        """The expression that runc gets, for our handlers to get too."""
        if self.extends_base:
            return _K3S_CGROUP
        given = [value for key, value in self.values.items() if key[-1] == "SystemdCgroup"]
        of_runc = self.values.get((*self.runtimes_key, "runc", "options", "SystemdCgroup"))
        value = next(iter(given), False) if "runc" not in self.users_handlers else of_runc
        # Their action is not copied: it may open a block, or use a variable that ours cannot see.
        return _K3S_CGROUP if is_computed(value) else toml.literal(value is True)

    @property
    def lacks_guards(self) -> bool:
        """Whether our block was written before the template began to list what k3s detects."""
        return self.lists_detected and bool(self.our_handlers) and "{{ if" not in self.our_text

    @property
    def top_level(self) -> dict[toml.Key, Any]:
        """The keys outside any table. Those after the base land in whichever table ends it."""
        end = self.text.count("\n") + 1 if self.base_line is None else self.base_line
        above = (found for found in self.statements if not found.table and found.lines.start < end)
        return {key: value for statement in above for key, value in (statement.values or {}).items()}

    def taken(self, facts: Facts, of_base: Collection[toml.Key]) -> list[toml.Key]:
        """Return the tables that k3s renders by itself. `of_base` adds to `BASE_TABLES`."""
        runtimes, detected = self.runtimes_key, facts.detected
        handlers = [*detected] if self.lists_detected else []
        taken: list[toml.Key] = []
        if self.extends_base:
            handlers.append("runc")
            taken = [*BASE_TABLES[self.version], *of_base, *([runtimes[:-1]] if facts.has_default else [])]
            handlers += [COMPUTED] if detected else []  # A loop of the user's would repeat that of the base.
        return taken + [(*runtimes, name, *more) for name in handlers for more in ((), ("options",))]

    def declared_twice(
        self, facts: Facts, of_base: Collection[toml.Key] = (), in_doubt: bool = False
    ) -> list[toml.Key]:
        """Return the tables that would be rendered twice, which is invalid TOML.

        With `in_doubt`, a condition that cannot be decided counts as true.
        """
        runtimes, detected = self.runtimes_key, facts.detected
        taken = self.taken(facts, of_base)
        rendered = [
            statement
            for statement in self.statements
            if (verdict := facts.decide(statement.conditions)) or (in_doubt and verdict is None)
            if not is_computed(statement.table)
            or any(".ExtraRuntimes" in test for test in statement.conditions)
        ]
        is_ours_guarded = self.lists_detected and not self.lacks_guards
        ours = [(*runtimes, name) for name in self.our_handlers if not (is_ours_guarded and name in detected)]
        sure = (found for found in rendered if found.values is None and facts.decide(found.conditions))
        headers = Counter([*(header.table for header in sure if not is_computed(header.table)), *ours])
        declared = dict.fromkeys([*(key for statement in rendered for key in statement.declares), *ours])
        return [key for key in declared if key in taken or headers[key] > 1]


def _line_breaks(text: str) -> str:
    return "\n" * text.count("\n")


def _check_actions(text: str) -> None:
    def fail(reason: str, place: int) -> BadFileError:
        return BadFileError(f"not a valid Go template: {reason}", limits.line_of(text, place))

    if (unclosed := text.find("{{", text.rfind("}}") + 1)) >= 0:
        raise fail("{{ is never closed", unclosed)
    opened = []
    for action in re.finditer(_BLOCK_ACTION, text):
        if action[1] != "end":
            opened.append(action.start())
            if len(opened) > limits.MAX_DEPTH:
                raise LimitError(limits.TOO_DEEP, limits.line_of(text, action.start()))
        elif opened:
            opened.pop()
        else:
            raise fail("this {{ end }} closes nothing", action.start())
    if opened:
        raise fail("this action has no {{ end }}", opened[-1])


def _check_toml(text: str) -> None:
    """Parse the text as TOML if it has no branches, and no action but the base and plain values."""
    plain = re.sub(_BASE + r"\s*\.\s*-?\}\}", "", text)
    plain = re.sub(r"(?m)^([^\n\[{=]*=[^\n{]*)\{\{ *\.[\w.]+ *\}\}", r"\g<1>0", plain)
    if "{{" not in plain:
        toml.parse(plain)


def _check_statements(template: Template) -> None:
    """Raise `BadFileError` for an invalid statement that is rendered as it stands, whatever the actions."""
    lines = template.users_text.split("\n")
    for statement in template.statements:
        start, stop = statement.lines.start, statement.lines.stop
        if not statement.is_closed and not statement.in_block:
            raise BadFileError("not valid TOML: a bracket is never closed", start + 1)
        version = (statement.values or {}).get(("version",), 1)
        if type(version) is not int and not is_computed(version) and not template.extends_base:
            raise BadFileError(f"version should be a number, not {version!r}", start + 1)
        before, after = lines[start - 1], "".join(lines[stop : stop + 1])
        is_joined = before.rstrip().endswith("-}}") or after.lstrip().startswith("{{-")
        source = "\n".join(lines[start:stop]) + "\n"
        depends_on_actions = statement.in_block or is_joined or "{{" in source
        if is_computed((statement.keys, statement.values)) and not depends_on_actions:
            try:
                toml.parse(source)
            except BadFileError as problem:
                raise type(problem)(problem.reason, start + 1) from None
