"""The things that a fix can ask for. Asking twice is the same as asking once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gpunode.formats import blocks, json, sysctl, toml, toml_edit

RELOAD = "daemon-reload"

# A reload is a SIGHUP to the daemon. One that watches its files is only waited for.
How = Literal["restart", "reload", "watch"]


@dataclass(frozen=True)
class SetToml:
    path: str
    values: Mapping[toml.Key, Any]
    seed: str = ""  # The text to start from if the file is absent.
    validator: tuple[str, ...] = ()  # A command that must accept the result, given in place of `{}`.

    def apply(self, text: str | None) -> str | None:
        return toml_edit.set_values(self.seed if text is None else text, self.values)


@dataclass(frozen=True)
class SetJson:
    path: str
    values: Mapping[toml.Key, Any]
    remove: tuple[str, ...] = ()  # Top-level keys.
    validator: tuple[str, ...] = ()

    def apply(self, text: str | None) -> str | None:
        return json.set_values(text or "", self.values, self.remove)


@dataclass(frozen=True)
class SetBlock:
    path: str
    body: str
    seed: str = ""

    def apply(self, text: str | None) -> str | None:
        return blocks.put(self.seed if text is None else text, self.body)


@dataclass(frozen=True)
class SetText:
    path: str
    text: str | None  # None removes the file.

    def apply(self, text: str | None) -> str | None:
        return self.text


@dataclass(frozen=True)
class SetSysctlLine:
    path: str
    key: str
    value: int
    seed: str = ""

    def apply(self, text: str | None) -> str | None:
        return sysctl.set_value(self.seed if text is None else text, self.key, self.value)


@dataclass(frozen=True)
class SetKernelValue:
    """A sysctl until the next boot, or an SELinux boolean for good."""

    path: str  # Under /proc/sys or selinuxfs.
    seen: str  # The host refuses the plan if it has another by then.
    value: str


@dataclass(frozen=True)
class LoadModule:
    """A kernel module to load, with its device nodes, whose numbers are known only once it is loaded."""

    name: str


@dataclass(frozen=True)
class SetLink:
    path: str
    target: str


@dataclass(frozen=True)
class DeviceStep:
    action: str  # link, node or remove
    path: str
    detail: str  # A link's target, or a node's numbers.
    root: str
    use_links: bool


@dataclass(frozen=True)
class Restart:
    unit: str
    socket: str
    seconds: int
    log: str
    validator: tuple[str, ...]  # A command that must accept the engine's files as they then are.
    # What the engine must show afterwards. An empty binary stands for any.
    handlers: Mapping[str, str] = field(default_factory=dict)
    default: str | None = None
    loads: tuple[str, ...] = ()  # Others' changes, which have waited for a restart.
    how: How = "restart"


@dataclass(frozen=True)
class RestartContainer:
    """A pod's container to stop, for the kubelet to start again. The host spares one that has its GPUs."""

    name: str


@dataclass(frozen=True)
class StartUnit:
    unit: str


@dataclass(frozen=True)
class StopUnit:
    unit: str


@dataclass(frozen=True)
class Disruption:
    """What the edits beside it put at risk. With it, they need `gpu_allow=disrupt`."""

    subject: str  # The unit or path.
    cause: str
    workloads: tuple[str, ...] = ()
    disrupts_workloads: bool = True  # Then a kubelet's host is drained first.
    stops_new_pods: bool = False

    def __str__(self) -> str:
        if self.workloads:
            return f"{self.cause}: {', '.join(self.workloads)}."
        return (
            f"{self.cause}. No workload that runs now is affected."
            if self.disrupts_workloads
            else f"{self.cause}."
        )


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class InstallToolkit:
    """All of the toolkit's packages. They are installed before the transaction, which is planned again."""

    release: str


@dataclass(frozen=True)
class Uncordon:
    pass


@dataclass(frozen=True)
class ReloadSystemd:
    pass


@dataclass(frozen=True)
class CloseInterruptedRun:
    pass


TextEdit = SetToml | SetJson | SetBlock | SetText | SetSysctlLine
LiveEdit = DeviceStep | SetKernelValue | LoadModule
Activation = Restart | RestartContainer | StartUnit | StopUnit | ReloadSystemd
Remark = Disruption | Notice
# Each belongs to one kind of change in `plan.changes`.
Edit = TextEdit | SetLink | LiveEdit | Activation | InstallToolkit | CloseInterruptedRun | Uncordon | Remark


class NoSafeFixError(Exception):
    """The fault is real, but no edit of ours would be safe. The text says what to do."""
