"""What a run would do to one host."""

from dataclasses import dataclass, field
from typing import Literal

from gpunode.model import permissions
from gpunode.model.edits import DeviceStep, Disruption, InstallToolkit, Restart, SetKernelValue
from gpunode.model.node import HostState
from gpunode.model.snapshot.journal import JournalRun
from gpunode.model.snapshot.model import File, to_wire
from gpunode.plan import simulate
from gpunode.rules.rule import Finding, NotChecked


@dataclass(frozen=True)
class FileChange:
    path: str
    sha256: str | None  # Of the file that the plan was made from.
    before: str | None
    after: str | None
    link: str | None = None
    validator: tuple[str, ...] = ()


@dataclass
class Plan:
    host: HostState
    findings: list[Finding] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    files: dict[str, FileChange] = field(default_factory=dict)
    devices: dict[str, DeviceStep] = field(default_factory=dict)
    kernel_values: dict[str, SetKernelValue] = field(default_factory=dict)
    loads: list[str] = field(default_factory=list)  # Kernel modules, in order.
    unloads: list[str] = field(default_factory=list)
    restarts: dict[str, Restart] = field(default_factory=dict)
    starts: list[str] = field(default_factory=list)
    stops: list[str] = field(default_factory=list)
    container_restarts: list[str] = field(default_factory=list)  # Of pods that lose their GPUs, by name.
    reload: Literal["if-safe", "forced", "owed"] | None = None
    packages: InstallToolkit | None = None
    closes_interrupted_run: bool = False
    uncordons: bool = False
    disruptions: list[Disruption] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    # By engine, those of `model.access.methods` that the plan says will end, with the user's consent.
    given_up: set[tuple[str, str]] = field(default_factory=set)
    is_revert: bool = False
    reverts: list[JournalRun] = field(default_factory=list)
    run_id: str = ""  # Given as it is carried out.
    change_times: dict[str, float | None] = field(
        default_factory=dict
    )  # Of the other files that it rests on.
    reasons: dict[str, list[str]] = field(default_factory=dict)  # Rule ids, by path or unit.
    kind_nodes: dict[str, "Plan"] = field(default_factory=dict)  # Of its kind nodes, by name.

    @property
    def changes_host(self) -> bool:
        services = (self.restarts, self.starts, self.stops, self.reload, self.container_restarts)
        kernel = (self.devices, self.kernel_values, self.loads)
        return any((self.files, *kernel, *services, self.closes_interrupted_run, self.reverts))

    @property
    def changes_anything(self) -> bool:
        return self.changes_host or any(guest.changes_host for guest in self.kind_nodes.values())

    @property
    def is_empty(self) -> bool:
        return not (self.changes_anything or self.uncordons or self.packages)

    @property
    def drains(self) -> bool:
        return permissions.calls_for_drain(self.host.snapshot, self.host.settings, self.disruptions)

    @property
    def node_name(self) -> str:
        """In its cluster; empty if that was not asked."""
        return self.host.snapshot.cluster.node if self.host.snapshot.cluster else ""

    def node_afterwards(self) -> HostState:
        files = {
            path: File(
                content=None if change.after is None else to_wire(change.after),
                link=change.link,
                is_as_read=False,
            )
            for path, change in self.files.items()
        }
        return simulate.simulate_files(self.host, files)


# Keys of `reasons`, as is RELOAD.
DRAIN, UNCORDON, JOURNAL, PACKAGES = "drain", "uncordon", "journal", "packages"
