"""The job that applies one plan to a host, in one transaction."""

import contextlib
from collections.abc import Callable, Collection
from typing import Protocol

from gpunode.errors import HostError
from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.job import Job
from gpunode.fleet.session import Session
from gpunode.plan.packed import PackedPlan
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.model import HostReport

Check = Callable[[HostReport, Plan], None]  # Raises `RefusalError` if that plan may not be applied.


class Review(Protocol):
    """The checks that keep a job to a saved plan."""

    def require_same(self, report: HostReport, plan: Plan) -> None:
        """Check a plan for a host that this run has not changed yet."""

    def require_nothing_new(self, report: HostReport, plan: Plan) -> None:
        """Check a plan for what is left once a package fix has begun."""


class ApplyJob(Job):
    def __init__(self, session: Session, plan: Plan, check: Check | None = None) -> None:
        self.session, self._check = session, check
        self._plan: Plan | PackedPlan = plan
        self._has_work = not plan.is_empty
        self.report = build.planned(self.name, plan)

    @property
    def plan(self) -> Plan:
        if isinstance(self._plan, PackedPlan):
            self._plan = self._plan.plan()
        return self._plan

    def refuse(self, reason: str) -> None:
        """Give up the work before it is enqueued. The report then shows no change."""
        self._has_work = False
        nothing: dict[str, list[object]] = {"changes": [], "restarts": [], "disruptions": [], "notices": []}
        report = build.not_changed(self.name, self.plan, reason)
        self.report = report.model_copy(update=nothing)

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
        fresh = self.session.renew(self.plan)
        if self._check:
            self._check(build.planned(self.name, fresh), fresh)
        self._plan = fresh
        self.was_begun = True
        self.report = self.crashed("The run was interrupted.")
        self.report = self.session.apply(self.plan, lambda: self.blocker(control_plane))

    def crashed(self, message: str) -> HostReport:
        return build.not_applied(self.name, self.plan, message, "unknown")
