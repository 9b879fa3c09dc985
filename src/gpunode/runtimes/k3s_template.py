"""What a k3s containerd template will render, as far as its text tells."""

import re
from dataclasses import dataclass
from functools import cached_property

from gpunode.errors import BadFileError
from gpunode.formats import blocks, limits, toml
from gpunode.runtimes.engine import CRI_TABLES, runtimes_key

_ACTION = r"\{\{-?\s*"
_BLOCK_ACTION = _ACTION + r"(if|range|with|define|block|end)\b"
_BASE = _ACTION + r'template\s+"base"'
_K3S_CGROUP = "{{ .SystemdCgroup }}"
_TABLE = r"(?m)^[ \t]*(\[[^\[\]\n]+\]).*((?:\n(?![ \t]*\[).*)*)"

_OPT = ("plugins", "io.containerd.internal.v1.opt")
# The tables that k3s's base declares whatever its settings, beside those of its runtimes.
BASE_TABLES = {
    2: [_OPT, CRI_TABLES[2], (*CRI_TABLES[2], "containerd")],
    3: [_OPT, CRI_TABLES[2], CRI_TABLES[3], ("plugins", "io.containerd.cri.v1.images"), ("grpc",)],
}


def _tables(text: str) -> dict[toml.Key, str]:
    """Each table whose name is written out, with its lines."""
    tables = {}
    for header, body in re.findall(_TABLE, text):
        try:
            ((key, _),) = toml.leaves(toml.parse(header + "\nx = 0"))
        except BadFileError:
            continue
        if "{{" not in header:
            tables[key[:-1]] = body
    return tables


def _handlers(text: str, version: int) -> dict[str, str]:
    prefix = runtimes_key(version)
    handlers: dict[str, str] = {}
    for key, body in _tables(text).items():
        if key[: len(prefix)] == prefix and len(key) > len(prefix):
            name = key[len(prefix)]
            handlers.setdefault(name, "")
            binary = re.search(
                r"""(?mi)^[ \t]*BinaryName[ \t]*=[ \t]*("(?:[^"\\\n]|\\.)*"|'[^'\n]*')""", body
            )
            if binary and "{{" not in binary[1]:
                handlers[name] = str(toml.parse(f"value = {binary[1]}")["value"])
    return handlers


@dataclass(frozen=True)
class Template:
    users_text: str
    version: int  # The config version that it renders.
    our_handlers: dict[str, str]
    users_handlers: dict[str, str]

    @classmethod
    def parse(cls, text: str, base_version: int) -> "Template":
        limits.check_text(text, limits.MAX_EDITED_BYTES)
        text = text.removeprefix(toml.BYTE_ORDER_MARK)
        before, ours, after = blocks.split(text)
        # Comments and our block give way to their line breaks, so that errors keep their line numbers.
        gap = text[len(before) : len(text) - len(after)]
        users_text = re.sub(
            rf"(?s){_ACTION}/\*.*?(\*/\s*-?\}}\}}|\Z)",
            lambda comment: _line_breaks(comment[0]) if comment[1] else "{{",
            before + _line_breaks(gap) + after,
        )
        _check_actions(users_text)
        _check_toml(users_text)
        declared = re.search(r"(?m)^[ \t]*version\s*=\s*([1-4])", users_text)
        version = base_version if re.search(_BASE, users_text) else int(declared[1]) if declared else 1
        return cls(users_text, version, _handlers(ours, version), _handlers(users_text, version))

    @cached_property
    def _users_tables(self) -> dict[toml.Key, str]:
        return _tables(self.users_text)

    def _has(self, pattern: str) -> bool:
        return re.search(pattern, self.users_text) is not None

    @property
    def extends_base(self) -> bool:
        return self._has(_BASE)

    @property
    def lists_detected(self) -> bool:
        return self.extends_base or self._has(_ACTION + r"range\b[^{}]*\.ExtraRuntimes")

    @property
    def follows_default_runtime(self) -> bool:
        return self.extends_base or self._has(r"\.DefaultRuntime\b")

    @property
    def fixed_default(self) -> str | None:
        table = self._users_tables.get(runtimes_key(self.version)[:-1], "")
        name = re.search(r"""(?m)^[ \t]*default_runtime_name\s*=\s*["']([\w-]+)["']""", table)
        return name[1] if name else None

    @property
    def systemd_cgroup(self) -> str:
        """The expression that runc gets, for our handlers to get too."""
        if self.extends_base:
            return _K3S_CGROUP
        given = re.search(r"(?m)^[ \t]*SystemdCgroup\s*=\s*(true|false|\{\{)", self.users_text)
        # Their action is not copied: it may open a block, or use a variable that ours cannot see.
        return "false" if not given else _K3S_CGROUP if given[1] == "{{" else given[1]

    def declared_twice(self, detected: list[str], has_default: bool) -> list[str]:
        """The user's tables that k3s declares too, which is invalid TOML."""
        runtimes = runtimes_key(self.version)
        is_guarded = self._has(_ACTION + r"(if|with)\b[^{}]*\.ExtraRuntimes")
        handlers = detected if self.lists_detected and not is_guarded else []
        taken: list[toml.Key] = []
        if self.extends_base:
            handlers = [*handlers, "runc"]
            taken = BASE_TABLES[self.version] + [runtimes[:-1]] * has_default
        taken += [(*runtimes, name, *more) for name in handlers for more in ((), ("options",))]
        return [f"[{toml.dotted(key)}]" for key in self._users_tables if key in taken]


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
                raise BadFileError(limits.TOO_DEEP, limits.line_of(text, action.start()))
        elif opened:
            opened.pop()
        else:
            raise fail("this {{ end }} closes nothing", action.start())
    if opened:
        raise fail("this action has no {{ end }}", opened[-1])


def _check_toml(text: str) -> None:
    """Only where the result can be foreseen: no branches, and no action but the base and plain values."""
    plain = re.sub(_BASE + r"\s*\.\s*-?\}\}", "", text)
    plain = re.sub(r"(?m)^([^\n\[{=]*=[^\n{]*)\{\{ *\.[\w.]+ *\}\}", r"\g<1>0", plain)
    if "{{" not in plain:
        toml.parse(plain)
