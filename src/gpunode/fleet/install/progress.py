"""The record of what a run has done to one host so far, and the report that is built from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gpunode.fleet.install.stage_planner import RemainingStages
from gpunode.plan.bootstrap.actions import Action, Install, Reboot
from gpunode.plan.bootstrap.stage import Stage, StageName
from gpunode.plan.changes.change_set import DRAIN
from gpunode.plan.merge import installs_toolkit
from gpunode.plan.plan import Plan
from gpunode.report import bootstrap, build, changes
from gpunode.report.model import HostReport, Outcome, ReportedFinding, ReportedStage, StageStatus, Status
from gpunode.report.wording import capitalised

BLOCKED = "Fix what blocks the stage, and run again."
RESUMABLE = "The finished steps are kept, and the next run continues from there."
LAST_STAGE_REFUSED = "The GPU set-up stage changed nothing:"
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
    # Kept for the report, since the summary of a finished stage only says that all is in place.
    _summaries: dict[StageName, str] = field(default_factory=dict)
    _fixes: list[ReportedFinding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.update(self.remaining)

    def update(self, remaining: RemainingStages) -> None:
        self.remaining, self.current = remaining, None
        if remaining.plan and remaining.fix and not self._fixes:
            rules = {finding.rule for finding in remaining.plan.findings if installs_toolkit(finding)}
            reported = build.planned(self.name, remaining.plan).findings
            self._fixes = [finding for finding in reported if finding.rule in rules]

    @property
    def rules(self) -> list[str]:
        """The rules whose fix is the install."""
        return [fix.rule for fix in self._fixes]

    def finished_action(self, stage: Stage) -> None:
        """Record that the first of the stage's remaining actions is done."""
        index = [planned.name for planned in self.remaining.stages].index(stage.name)
        first, *rest = self.remaining.stages[index].actions
        self.remaining.stages[index] = replace(stage, actions=tuple(rest))
        self.done.setdefault(stage.name, []).append(first)
        if isinstance(first, Install | Reboot) or stage.name not in self._summaries:
            self._summaries[stage.name] = stage.summary

    def report(self) -> HostReport:
        """Return the report of a host that is not being changed at the moment."""
        remaining = self.remaining
        if remaining.plan and not remaining.next and not remaining.is_blocked:
            return self.with_stages(build.planned(self.name, remaining.plan))
        if remaining.is_blocked:
            return self.unfinished("errors", BLOCKED if self.done else f"Nothing was changed. {BLOCKED}")
        return self.unfinished("pending", remaining.stop_reason)

    def failed(self, reason: str, outcome: Outcome = "unfinished") -> HostReport:
        if not self.done and not self.current:
            report, outcome = self.unfinished("failed", f"{build.NOT_CHANGED} {reason}"), "refused"
        else:
            report = self.unfinished("failed", f"{capitalised(reason)}\n{RESUMABLE}")
        return report.model_copy(update={"outcome": outcome})

    def with_stages(self, repair: HostReport) -> HostReport:
        """Return `repair`, which is the last stage's report, with all the stages added."""
        status = LAST_STAGE.get(repair.status, "failed")
        last = ReportedStage(
            name="gpu_node", status=status, summary="Fix any faults, and verify that the GPUs work."
        )
        report = repair.model_copy(update={"stages": [*map(self._reported, self.remaining.stages), last]})
        if self.done:
            left = {finding.rule for finding in repair.findings}
            fixed = [fix.model_copy(update={"fix": "applied"}) for fix in self._fixes if fix.rule not in left]
            report.findings = [*fixed, *repair.findings]
            report.applied, report.was_foreseen = True, False
            if repair.outcome == "refused":
                message = (repair.message or "").replace(build.NOT_CHANGED, LAST_STAGE_REFUSED)
                report.outcome, report.message = "unfinished", f"{message}\n{RESUMABLE}"
            report.status = "changed" if repair.status == "healthy" else repair.status
        return _with_impact(report, [self.drained])

    def unfinished(self, status: Status, message: str | None) -> HostReport:
        """Return the report of a host whose last stage is still ahead."""
        remaining = self.remaining
        ahead = [stage.name for stage in remaining.stages if stage.actions or stage.later or stage.blockers]
        awaited = ahead[-1] if ahead else remaining.stages[-1].name
        later = f"Its changes can be shown only after the {awaited} stage."
        last = ReportedStage(
            name="gpu_node",
            status="waiting",
            summary="Fix any faults, and verify that the GPUs work.",
            later=later,
        )
        report = HostReport(name=self.name, status=status)
        if remaining.plan and remaining.fix and not self.done:
            report = build.planned(self.name, remaining.plan)  # Its other fixes, as far as they can be told.
        stages = [*map(self._reported, remaining.stages), last]
        update = {"status": status, "message": message, "applied": bool(self.done), "stages": stages}
        permitted = (stage for stage in remaining.stages if stage.name not in remaining.blocked_reason)
        # Once a change is made, the report counts an impact as one that has happened.
        impacts = [self.drained] if self.done else list(map(remaining.impact_of, permitted))
        return _with_impact(report.model_copy(update=update), impacts)

    def _reported(self, stage: Stage) -> ReportedStage:
        if not stage.actions and not stage.blockers:
            stage = replace(stage, summary=self._summaries.get(stage.name, stage.summary))
        done, blocked_reason = self.done.get(stage.name, []), self.remaining.blocked_reason.get(stage.name)
        return bootstrap.reported(stage, done, blocked_reason, stage.name == self.current)


def _with_impact(report: HostReport, impacts: Iterable[Plan | None]) -> HostReport:
    """Add the stages' drain and disruptions to `report`, ahead of its own."""
    plans = [plan for plan in impacts if plan]
    drain = next((change for plan in plans for change in changes.changes(plan) if change.kind == DRAIN), None)
    if drain and not any(change.kind == DRAIN for change in report.changes):
        report.changes = [drain, *report.changes]
    disruptions = [disruption for plan in plans for disruption in changes.disruptions(plan)]
    report.disruptions = [*disruptions, *report.disruptions]
    return report
