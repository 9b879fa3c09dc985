"""What a run would do to one host: the host as it was read, its findings, and the changes for them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpunode.model import permissions
from gpunode.model.edits import DeviceStep, Disruption, Edit, InstallToolkit, Restart, SetKernelValue
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import File
from gpunode.onhost.encoding import to_wire
from gpunode.plan import simulate
from gpunode.plan.changes.base import FileChange
from gpunode.plan.changes.change_set import ChangeSet
from gpunode.rules.rule import Finding, NotChecked


@dataclass
class Plan:
    host: HostState
    findings: list[Finding] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    changes: ChangeSet = field(default_factory=ChangeSet)
    kind_nodes: dict[str, "Plan"] = field(default_factory=dict)  # The plans of its kind nodes, by name.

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
        files = {
            path: File(
                content=None if change.after is None else to_wire(change.after),
                link=change.link,
                is_as_read=False,
            )
            for path, change in self.files.items()
        }
        return simulate.simulate_files(self.host, files)

    @property
    def changes_host(self) -> bool:
        return self.changes.changes_host

    @property
    def changes_anything(self) -> bool:
        return self.changes_host or any(node.changes_host for node in self.kind_nodes.values())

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

    # Short names for the parts of `changes` that are read most. A new kind of change needs none.

    @property
    def is_revert(self) -> bool:
        return self.changes.is_revert

    @property
    def files(self) -> Mapping[str, FileChange]:
        return self.changes.files.by_path

    @property
    def restarts(self) -> Mapping[str, Restart]:
        return self.changes.restarts.by_unit

    @property
    def devices(self) -> Mapping[str, DeviceStep]:
        return self.changes.devices.by_path

    @property
    def kernel_values(self) -> Mapping[str, SetKernelValue]:
        return self.changes.kernel_values.by_path

    @property
    def loads(self) -> list[str]:
        return list(self.changes.modules.loads)

    @property
    def starts(self) -> list[str]:
        return list(self.changes.starts.units)

    @property
    def stops(self) -> list[str]:
        return list(self.changes.stops.units)

    @property
    def reload(self) -> str | None:
        return self.changes.reload.mode

    @property
    def packages(self) -> InstallToolkit | None:
        return self.changes.packages.toolkit

    @property
    def uncordons(self) -> bool:
        return self.changes.cordon.is_lifted

    @property
    def disruptions(self) -> list[Disruption]:
        return list(self.changes.disruptions.items)

    @property
    def notices(self) -> list[str]:
        return list(self.changes.notices.texts)

    @property
    def reasons(self) -> Mapping[str, list[str]]:
        return self.changes.reasons
