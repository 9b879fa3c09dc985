"""The work that a rollout does on one host."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.session import Session
from gpunode.plan.plan import Plan
from gpunode.report.model import HostReport


class Job(ABC):
    """`report` is at every moment what should be said of the host, were the run to end then."""

    session: Session
    report: HostReport
    was_begun = False

    @property
    def name(self) -> str:
        return self.session.name

    @property
    def rank(self) -> int:
        """Lower ranks go first, and a wave has hosts of one."""
        return 0

    @property
    def is_proof(self) -> bool:
        """A host whose checks fail anyway cannot show that the change is harmless."""
        report = self.report
        is_over = report.applied and report.status != "pending"
        return is_over and all(check.result != "failed" for check in report.verification)

    def pack(self) -> None:  # noqa: B027
        """Lets go of what it does not need while it waits, or once it is over."""

    @property
    @abstractmethod
    def seen(self) -> Plan | None:
        """None for a host that has no Python yet."""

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
    def run(self, control_plane: ControlPlane, fleet: Sequence["Job"]) -> None: ...

    @abstractmethod
    def crashed(self, message: str) -> HostReport: ...
