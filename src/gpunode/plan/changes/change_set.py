"""The kinds of change, and the `ChangeSet` that holds a plan's changes of every kind.

A new kind is a `ChangeKind` here, and a field of `ChangeSet`. The larger kinds have their own files.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

from gpunode.model import permissions
from gpunode.model.edits import (
    RELOAD,
    CloseInterruptedRun,
    DeviceStep,
    Disruption,
    Edit,
    InstallToolkit,
    LoadModule,
    Notice,
    ReloadSystemd,
    RestartContainer,
    SetKernelValue,
    StartUnit,
    StopUnit,
    Uncordon,
)
from gpunode.model.gpu import fabric, resident_pods
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.journal import JournalRun, Undo
from gpunode.model.toolkit import impact
from gpunode.onhost.journal.journal import STATE
from gpunode.onhost.protocol import Changes
from gpunode.plan.changes.base import ChangeKind, Line, NamedChanges, appended
from gpunode.plan.changes.files import Files
from gpunode.plan.changes.restarts import Restarts

if TYPE_CHECKING:
    from gpunode.plan.plan import Plan

# The subjects of the changes that have no path or unit, beside RELOAD.
DRAIN, UNCORDON, JOURNAL, PACKAGES = "drain", "uncordon", "journal", "packages"
_UNITS = "the state of systemd's units"


@dataclass(frozen=True)
class KernelValues(ChangeKind[SetKernelValue]):
    edit_type = SetKernelValue
    by_path: Mapping[str, SetKernelValue] = field(default_factory=dict)

    def merged(self, edit: SetKernelValue, host: HostState) -> "KernelValues":
        return KernelValues({**self.by_path, edit.path: edit})

    def reverting(self, undo: Undo) -> "KernelValues":
        return KernelValues({path: SetKernelValue(path, *values) for path, values in undo.settings.items()})

    def compared(self) -> Mapping[str, object]:
        return self.by_path

    def describe(self, plan: "Plan") -> list[Line]:
        edits = self.by_path.values()
        return [Line("setting", edit.path, edit.path, f"{edit.seen} -> {edit.value}") for edit in edits]

    def add_to(self, request: Changes, plan: "Plan") -> None:
        edits = self.by_path.values()
        request["settings"] = [{"path": edit.path, "seen": edit.seen, "value": edit.value} for edit in edits]


@dataclass(frozen=True)
class Devices(ChangeKind[DeviceStep]):
    edit_type = DeviceStep
    by_path: Mapping[str, DeviceStep] = field(default_factory=dict)

    def merged(self, edit: DeviceStep, host: HostState) -> "Devices":
        return Devices({**self.by_path, edit.path: edit})

    def reverting(self, undo: Undo) -> "Devices":
        steps = (
            DeviceStep("link" if target else "remove", path, target or "", "", False)
            for path, target in undo.devices.items()
        )
        return Devices({step.path: step for step in steps})

    def impact_of_revert(self, host: HostState) -> Iterable[Edit]:
        return impact.by_lost_devices(host.snapshot, self.by_path)

    def differences(self, fresh: "Devices") -> list[str]:
        """Overlook the nodes that the driver, or our own unit, has made since."""
        return [path for path, step in fresh.by_path.items() if step != self.by_path.get(path)]

    def describe(self, plan: "Plan") -> list[Line]:
        return [Line(step.action, path, path, step.detail) for path, step in self.by_path.items()]

    def add_to(self, request: Changes, plan: "Plan") -> None:
        request["devices"] = None
        if self.by_path and not plan.is_revert:  # A revert's steps come from the journal.
            first = next(iter(self.by_path.values()))
            request["devices"] = {"root": first.root, "use_links": first.use_links, "paths": [*self.by_path]}


@dataclass(frozen=True)
class Modules(NamedChanges[LoadModule]):
    edit_type, subject_field, verb = LoadModule, "name", "load-module"
    unloads: tuple[str, ...] = ()

    def reverting(self, undo: Undo) -> "Modules":
        return Modules(unloads=tuple(undo.unloads))

    def compared(self) -> Mapping[str, object]:
        return {"the kernel's modules": self}

    def describe(self, plan: "Plan") -> list[Line]:
        unloads = [Line("remove", f"the kernel module {name}", name) for name in self.unloads]
        return super().describe(plan) + unloads

    def add_to(self, request: Changes, plan: "Plan") -> None:
        kernel = plan.host.snapshot.kernel
        request["loads"], request["unloads"] = list(self.names), list(self.unloads)
        request["char_links"] = bool(self.names and plan.host.char_links.reason)
        request["card_owners"] = kernel.card_owners if kernel else {}


class UnitStarts(NamedChanges[StartUnit]):
    edit_type, subject_field, verb = StartUnit, "unit", "start"

    def reverting(self, undo: Undo) -> "UnitStarts":
        return UnitStarts(tuple(dict.fromkeys(undo.starts)))

    def compared(self) -> Mapping[str, object]:
        return {_UNITS: self.names}

    def add_to(self, request: Changes, plan: "Plan") -> None:
        request["starts"] = list(self.names)


class UnitStops(NamedChanges[StopUnit]):
    edit_type, subject_field, verb = StopUnit, "unit", "stop"

    def reverting(self, undo: Undo) -> "UnitStops":
        return UnitStops(tuple(undo.stops))

    def impact_of_revert(self, host: HostState) -> Iterable[Edit]:
        return fabric.impact_of_stopping(host.snapshot, list(self.names))

    def compared(self) -> Mapping[str, object]:
        return {_UNITS: self.names}

    def add_to(self, request: Changes, plan: "Plan") -> None:
        request["stops"] = list(self.names)


@dataclass(frozen=True)
class SystemdReload(ChangeKind[ReloadSystemd]):
    edit_type = ReloadSystemd
    mode: Literal["if-safe", "forced", "owed"] | None = None

    def subject(self, edit: ReloadSystemd) -> str:
        return RELOAD

    def merged(self, edit: ReloadSystemd, host: HostState) -> "SystemdReload":
        """Put off a reload that is not permitted, since the units work without it."""
        disruptions = impact.by_reload(host.snapshot)
        if not disruptions:
            return SystemdReload("if-safe")  # The host checks again just before it reloads.
        refusal = permissions.refusal(host.snapshot, host.settings, disruptions)
        return SystemdReload("owed" if refusal else "forced")

    def follow_ups(self, host: HostState) -> list[Edit]:
        if self.mode != "forced":
            return []
        return [*impact.by_reload(host.snapshot), *resident_pods.restarts_after_reload(host.snapshot)]

    def compared(self) -> Mapping[str, object]:
        return {_UNITS: bool(self.mode)}

    def describe(self, plan: "Plan") -> list[Line]:
        return [Line("daemon-reload", "systemd", RELOAD)] if self.mode in ("if-safe", "forced") else []

    def add_to(self, request: Changes, plan: "Plan") -> None:
        request["reload"] = self.mode


class ContainerRestarts(NamedChanges[RestartContainer]):
    """The containers of pods that lose their GPUs. Like the disruptions, they may differ in a fresh plan."""

    edit_type, subject_field, verb = RestartContainer, "name", "restart-container"

    def add_to(self, request: Changes, plan: "Plan") -> None:
        request["container_restarts"] = list(self.names)


@dataclass(frozen=True)
class JournalRuns(ChangeKind[CloseInterruptedRun]):
    """The earlier runs that this plan finishes or reverts."""

    edit_type = CloseInterruptedRun
    closes_interrupted: bool = False
    reverts: tuple[JournalRun, ...] = ()

    def subject(self, edit: CloseInterruptedRun) -> str:
        return JOURNAL

    def merged(self, edit: CloseInterruptedRun, host: HostState) -> "JournalRuns":
        return replace(self, closes_interrupted=True)

    def reverting(self, undo: Undo) -> "JournalRuns":
        return JournalRuns(reverts=tuple(undo.runs))

    def compared(self) -> Mapping[str, object]:
        return {"the journal": (self.closes_interrupted, [run.model_dump() for run in self.reverts])}

    def describe(self, plan: "Plan") -> Iterator[Line]:
        if self.closes_interrupted:
            yield Line("journal", STATE, JOURNAL, str(plan.host.snapshot.journal.unfinished))

    def add_to(self, request: Changes, plan: "Plan") -> None:
        request["reverts"] = [run.number for run in self.reverts]


@dataclass(frozen=True)
class Packages(ChangeKind[InstallToolkit]):
    edit_type, in_transaction = InstallToolkit, False
    toolkit: InstallToolkit | None = None

    def subject(self, edit: InstallToolkit) -> str:
        return PACKAGES

    def merged(self, edit: InstallToolkit, host: HostState) -> "Packages":
        return Packages(edit)

    def compared(self) -> Mapping[str, object]:
        return {"the toolkit's packages": self.toolkit}


@dataclass(frozen=True)
class Cordon(ChangeKind[Uncordon]):
    edit_type, in_transaction = Uncordon, False
    is_lifted: bool = False

    def subject(self, edit: Uncordon) -> str:
        return UNCORDON

    def merged(self, edit: Uncordon, host: HostState) -> "Cordon":
        return Cordon(is_lifted=True)

    def describe(self, plan: "Plan") -> list[Line]:
        return [Line("uncordon", plan.node_name, UNCORDON)] if self.is_lifted and not plan.drains else []


@dataclass(frozen=True)
class Disruptions(ChangeKind[Disruption]):
    """What the other changes put at risk. A fresh plan may hit other workloads: the permission is general."""

    edit_type, in_transaction = Disruption, False
    items: tuple[Disruption, ...] = ()

    def subject(self, edit: Disruption) -> str:
        return DRAIN if edit.disrupts_workloads else edit.subject

    def merged(self, edit: Disruption, host: HostState) -> "Disruptions":
        return Disruptions(appended(self.items, edit))

    def describe(self, plan: "Plan") -> list[Line]:
        return [Line("drain", plan.node_name, DRAIN)] if plan.drains else []


class Notices(NamedChanges[Notice]):
    edit_type, subject_field, in_transaction = Notice, "text", False


class ChangeSet(BaseModel):
    """What a run would change on one host or kind node. It is plain data, with no part of a `HostState`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    is_revert: bool = False
    reasons: Mapping[str, list[str]] = {}  # The ids of the rules that asked for each subject.
    # The access methods that the plan says will end, with the user's permission, each after its engine.
    given_up: tuple[tuple[str, str], ...] = ()

    # The kinds, in the order of a report.
    disruptions: Disruptions = Disruptions()
    stops: UnitStops = UnitStops()
    files: Files = Files()
    kernel_values: KernelValues = KernelValues()
    devices: Devices = Devices()
    modules: Modules = Modules()
    restarts: Restarts = Restarts()
    reload: SystemdReload = SystemdReload()
    starts: UnitStarts = UnitStarts()
    container_restarts: ContainerRestarts = ContainerRestarts()
    packages: Packages = Packages()
    runs: JournalRuns = JournalRuns()
    cordon: Cordon = Cordon()
    notices: Notices = Notices()

    @property
    def kinds(self) -> dict[str, ChangeKind[Any]]:
        """The changes of each kind, by the name of their field."""
        return {name: value for name, value in vars(self).items() if isinstance(value, ChangeKind)}

    @property
    def changes_host(self) -> bool:
        return any(kind.in_transaction and not kind.is_empty for kind in self.kinds.values())

    def with_edits(self, edits: Iterable[Edit], host: HostState, rule: str | None = None) -> "ChangeSet":
        """Return these changes with more edits. Raise `BadFileError` if a file cannot take one of them."""
        changes = self
        for edit in edits:
            ((name, kind),) = (item for item in changes.kinds.items() if isinstance(edit, item[1].edit_type))
            merged, subject, reasons = kind.merged(edit, host), kind.subject(edit), changes.reasons
            if rule and rule not in reasons.get(subject, []):
                reasons = {**reasons, subject: [*reasons.get(subject, []), rule]}
            changes = changes.model_copy(update={name: merged, "reasons": reasons})
            changes = changes.with_edits(merged.follow_ups(host), host)
        return changes

    def reverting(self, undo: Undo) -> "ChangeSet":
        """Return the changes that put back what a host's journal has recorded."""
        return self.model_copy(update={name: kind.reverting(undo) for name, kind in self.kinds.items()})

    def differences(self, fresh: "ChangeSet") -> list[str]:
        """Return the names of the changes for which a fresh plan does something else."""
        pairs = zip(self.kinds.values(), fresh.kinds.values(), strict=True)
        return list(dict.fromkeys(name for old, new in pairs for name in old.differences(new)))

    def to_json(self) -> str:
        """Return it as ASCII. Unlike pydantic, `json` can write the surrogates that stand for raw bytes."""
        return json.dumps(self.model_dump())

    @classmethod
    def from_json(cls, text: str | bytes) -> "ChangeSet":
        """Return what `to_json` wrote. Raise `ValueError` for anything else."""
        return cls.model_validate(json.loads(text))
