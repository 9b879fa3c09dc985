"""What a run has done to one host so far, and the report that makes of it."""

import dataclasses
from dataclasses import dataclass, field

from gpunode.fleet.install.remaining import RemainingStages
from gpunode.model.edits import InstallToolkit
from gpunode.plan.bootstrap.actions import Action, Install, Reboot
from gpunode.plan.bootstrap.stage import Stage, StageName
from gpunode.plan.changes.change_set import DRAIN
from gpunode.plan.plan import Plan
from gpunode.report import bootstrap, build, changes
from gpunode.report.model import HostReport, Outcome, ReportedFinding, ReportedStage, StageStatus, Status

BLOCKED = "Fix what blocks it, and run again."
GOES_ON = "What was done stays, and the next run goes on from there."
LAST_STAGE_REFUSED = "The stage gpu_node changed nothing:"
LAST_STAGE: dict[Status, StageStatus] = {
    "healthy": "unchanged",
    "skipped": "unchanged",
    "changed": "changed",
    "pending": "pending",
}


@dataclass
class Progress:
    name: str
    remaining: RemainingStages
    done: dict[StageName, list[Action]] = field(default_factory=dict)
    current: StageName | None = None  # The stage that is being done.
    drained: Plan | None = None
    _aims: dict[StageName, str] = field(default_factory=dict)  # A finished stage only says that all is there.
    _fixes: list[ReportedFinding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.see(self.remaining)

    def see(self, remaining: RemainingStages) -> None:
        self.remaining, self.current = remaining, None
        if remaining.plan and remaining.fix and not self._fixes:
            findings = remaining.plan.findings
            rules = {one.rule for one in findings if any(isinstance(e, InstallToolkit) for e in one.edits)}
            self._fixes = [
                one for one in build.planned(self.name, remaining.plan).findings if one.rule in rules
            ]

    def finished_action(self, stage: Stage) -> None:
        """The first of those that were left."""
        place = [one.name for one in self.remaining.stages].index(stage.name)
        first, *rest = self.remaining.stages[place].actions
        self.remaining.stages[place] = dataclasses.replace(stage, actions=tuple(rest))
        self.done.setdefault(stage.name, []).append(first)
        if isinstance(first, Install | Reboot) or stage.name not in self._aims:
            self._aims[stage.name] = stage.summary

    def report(self) -> HostReport:
        """Of a host that is not being changed."""
        remaining = self.remaining
        if remaining.plan and not remaining.next and not remaining.is_blocked:
            return self.with_stages(build.planned(self.name, remaining.plan))
        if remaining.is_blocked:
            return self._unfinished("errors", BLOCKED if self.done else f"Nothing was changed. {BLOCKED}")
        return self._unfinished("pending", remaining.stop)

    def stopped(self, reason: str) -> HostReport:
        return self._unfinished("pending", reason)

    def failed(self, reason: str, outcome: Outcome = "unfinished") -> HostReport:
        if not self.done and not self.current:
            report, outcome = self._unfinished("failed", f"{build.NOT_CHANGED} {reason}"), "refused"
        else:
            report = self._unfinished("failed", f"{reason}\n{GOES_ON}")
        return report.model_copy(update={"outcome": outcome})

    def with_stages(self, ordinary: HostReport) -> HostReport:
        """`ordinary` is that of the last stage."""
        status = LAST_STAGE.get(ordinary.status, "failed")
        last = ReportedStage(name="gpu_node", status=status, summary="Repair and verify.")
        report = ordinary.model_copy(update={"stages": [*self._stages(), last]})
        if self.done:
            left = {one.rule for one in ordinary.findings}
            fixed = [one.model_copy(update={"fix": "applied"}) for one in self._fixes if one.rule not in left]
            report.findings = [*fixed, *ordinary.findings]
            report.applied, report.was_foreseen = True, False
            if ordinary.outcome == "refused":
                message = (ordinary.message or "").replace(build.NOT_CHANGED, LAST_STAGE_REFUSED)
                report.outcome, report.message = "unfinished", f"{message}\n{GOES_ON}"
            report.status = "changed" if ordinary.status == "healthy" else ordinary.status
        return self._with_harm(report, [self.drained] if self.drained else [])

    def _unfinished(self, status: Status, message: str | None) -> HostReport:
        remaining = self.remaining
        ahead = [stage.name for stage in remaining.stages if stage.actions or stage.later or stage.blockers]
        later = f"Its diffs wait for the stage {ahead[-1] if ahead else remaining.stages[-1].name}."
        last = ReportedStage(name="gpu_node", status="waiting", summary="Repair and verify.", later=later)
        report = HostReport(name=self.name, status=status)
        if remaining.plan and remaining.fix and not self.done:
            report = build.planned(self.name, remaining.plan)  # Its other fixes, as far as they can be told.
        stages = [*self._stages(), last]
        update = {"status": status, "message": message, "applied": bool(self.done), "stages": stages}
        permitted = (
            remaining.harm_of(one) for one in remaining.stages if one.name not in remaining.blocked_reason
        )
        return self._with_harm(report.model_copy(update=update), [one for one in permitted if one])

    def _with_harm(self, report: HostReport, harms: list[Plan]) -> HostReport:
        drain = next((one for plan in harms for one in changes.changes(plan) if one.kind == DRAIN), None)
        if drain and not any(one.kind == DRAIN for one in report.changes):
            report.changes = [drain, *report.changes]
        report.disruptions = [
            *(one for plan in harms for one in changes.disruptions(plan)),
            *report.disruptions,
        ]
        return report

    def _stages(self) -> list[ReportedStage]:
        blocked_reason = self.remaining.blocked_reason
        stages = [
            one
            if one.actions or one.blockers
            else dataclasses.replace(one, summary=self._aims.get(one.name, one.summary))
            for one in self.remaining.stages
        ]
        return [
            bootstrap.reported(
                one, self.done.get(one.name, []), blocked_reason.get(one.name), one.name == self.current
            )
            for one in stages
        ]
