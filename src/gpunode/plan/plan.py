"""What a run would do to one host: the host as it was read, its findings, and the changes for them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from gpunode.model import permissions
from gpunode.model.edits import Edit
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import File
from gpunode.onhost.encoding import to_wire
from gpunode.plan import simulate
from gpunode.plan.changes.change_set import ChangeSet
from gpunode.rules.rule import Finding, NotChecked

T = TypeVar("T")


def _shortcut(read: Callable[[ChangeSet], T]) -> T:
    """Return a read-only property of a plan, for a part of its changes."""
    return cast(T, property(lambda plan: read(plan.changes)))


@dataclass
class Plan:
    host: HostState
    findings: list[Finding] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    changes: ChangeSet = field(default_factory=ChangeSet)
    kind_nodes: dict[str, "Plan"] = field(default_factory=dict)  # The plans of its kind nodes, by name.

    # Short names for the parts of `changes` that are read most. A new kind of change needs none.
    is_revert = _shortcut(lambda changes: changes.is_revert)
    reasons = _shortcut(lambda changes: changes.reasons)
    changes_host = _shortcut(lambda changes: changes.changes_host)
    files = _shortcut(lambda changes: changes.files.by_path)
    restarts = _shortcut(lambda changes: changes.restarts.by_unit)
    devices = _shortcut(lambda changes: changes.devices.by_path)
    kernel_values = _shortcut(lambda changes: changes.kernel_values.by_path)
    loads = _shortcut(lambda changes: list(changes.modules.names))
    starts = _shortcut(lambda changes: list(changes.starts.names))
    stops = _shortcut(lambda changes: list(changes.stops.names))
    reload = _shortcut(lambda changes: changes.reload.mode)
    packages = _shortcut(lambda changes: changes.packages.toolkit)
    uncordons = _shortcut(lambda changes: changes.cordon.is_lifted)
    disruptions = _shortcut(lambda changes: list(changes.disruptions.items))
    notices = _shortcut(lambda changes: list(changes.notices.names))

    @classmethod
    def of_edits(cls, host: HostState, edits: Iterable[Edit]) -> "Plan":
        """Return a plan for edits that no finding has asked for."""
        return cls(host, changes=ChangeSet().with_edits(edits, host))

    def add(self, edits: Iterable[Edit], rule: str | None = None) -> None:
        """Merge edits into the changes, all or none. Raise `BadFileError` if a file cannot take one."""
        self.changes = self.changes.with_edits(edits, self.host, rule)

    def update(self, **fields: Any) -> None:
        """Replace fields of the changes."""
        self.changes = self.changes.model_copy(update=fields)

    def host_afterwards(self) -> HostState:
        """Return the host with the plan's files in place."""
        files = {}
        for path, change in self.files.items():
            content = None if change.after is None else to_wire(change.after)
            files[path] = File(content=content, link=change.link, is_as_read=False)
        return simulate.simulate_files(self.host, files)

    @property
    def with_kind_nodes(self) -> list["Plan"]:
        """This plan, and those of its kind nodes."""
        return [self, *self.kind_nodes.values()]

    @property
    def changes_anything(self) -> bool:
        return any(part.changes_host for part in self.with_kind_nodes)

    @property
    def is_empty(self) -> bool:
        return not (self.changes_anything or self.uncordons or self.packages)

    @property
    def drains(self) -> bool:
        return permissions.calls_for_drain(self.host.snapshot, self.host.settings, self.disruptions)

    @property
    def node_name(self) -> str:
        """The host's name in its cluster. It is empty if the cluster was not asked."""
        return self.host.snapshot.cluster.node if self.host.snapshot.cluster else ""
