"""The job that applies one plan to a host, in one transaction."""

import contextlib
from collections.abc import Collection

from gpunode.errors import HostError
from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.job import Job
from gpunode.fleet.session import Session
from gpunode.plan.packed import PackedPlan
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.model import HostReport


class ApplyJob(Job):
    def __init__(self, session: Session, plan: Plan) -> None:
        self.session = session
        self._plan: Plan | PackedPlan = plan
        self._has_work = not plan.is_empty
        self.report = build.planned(self.name, plan)

    @property
    def plan(self) -> Plan:
        if isinstance(self._plan, PackedPlan):
            self._plan = self._plan.plan()
        return self._plan

    def pack(self) -> None:
        if isinstance(self._plan, Plan):
            self._plan = PackedPlan(self._plan)

    @property
    def seen(self) -> Plan:
        return self.plan

    @property
    def has_work(self) -> bool:
        return self._has_work

    @property
    def is_server(self) -> bool:
        return self.plan.host.is_control_plane

    @property
    def stops_rollout(self) -> bool:
        """Whether the other hosts must wait. Not for a host that was failing, unless it is worse now."""
        report = self.report
        if report.outcome == "rolled-back":
            return self.plan.host.engines_answer
        return self.was_begun and report.is_bad and not (report.was_foreseen and report.outcome is None)

    def blocker(self, control_plane: ControlPlane) -> str | None:
        return control_plane.blocker(self.session, self.plan)

    def run(self, control_plane: ControlPlane, fleet: Collection[Job]) -> None:
        # Without the lock, a bootstrap could begin during the drain and have its cordon lifted by this job.
        needs_lock = self.plan.drains or self.plan.uncordons
        try:
            with self.session.locked() if needs_lock else contextlib.nullcontext():
                self._apply(control_plane)
        except HostError as error:
            if self.was_begun:
                raise
            self.report = build.not_changed(self.name, self.plan, str(error))

    def _apply(self, control_plane: ControlPlane) -> None:
        self._plan = self.session.renew(self.plan)
        self.was_begun = True
        self.report = self.crashed("The run was interrupted.")
        self.report = self.session.apply(self.plan, lambda: self.blocker(control_plane))

    def crashed(self, message: str) -> HostReport:
        return build.not_applied(self.name, self.plan, message, "unknown")
