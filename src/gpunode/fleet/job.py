"""The work that a rollout does on one host."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.session import Session
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.model import HostReport


class Job(ABC):
    """One host's work. `report` is at every moment what should be said of the host, were the run to end."""

    session: Session
    report: HostReport
    was_begun = False

    @property
    def name(self) -> str:
        return self.session.name

    @property
    def rank(self) -> int:
        """The job's order: lower ranks go first, and the hosts of a wave all have the same rank."""
        return 0

    @property
    def proves_change_safe(self) -> bool:
        """Whether the change was applied and no check failed. A host that fails anyway proves nothing."""
        report = self.report
        is_over = report.applied and report.status != "pending"
        return is_over and all(check.result != "failed" for check in report.verification)

    def not_attempted(self, reason: str) -> HostReport:
        """Return the report for a host whose turn does not come."""
        return build.not_attempted(self.report, reason)

    def pack(self) -> None:  # noqa: B027
        """Release the memory that the job does not need while it waits, or once it is over."""

    @property
    @abstractmethod
    def seen(self) -> Plan | None:
        """The host's latest plan, or None if the host has no Python yet."""

    @property
    @abstractmethod
    def has_work(self) -> bool: ...

    @property
    @abstractmethod
    def is_server(self) -> bool: ...

    @property
    @abstractmethod
    def stops_rollout(self) -> bool: ...

    @abstractmethod
    def blocker(self, control_plane: ControlPlane) -> str | None: ...

    @abstractmethod
    def run(self, control_plane: ControlPlane, fleet: Collection["Job"]) -> None: ...

    @abstractmethod
    def crashed(self, message: str) -> HostReport:
        """Return the report for a run that ended unexpectedly."""
