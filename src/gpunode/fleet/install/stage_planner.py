"""The stages that are left to do on a host, planned from one snapshot of it."""

from dataclasses import dataclass, field, replace
from functools import partial

from gpunode.errors import HostError
from gpunode.fleet.session import Session, plan_from
from gpunode.model.edits import Disruption, InstallToolkit
from gpunode.model.snapshot.model import Snapshot
from gpunode.plan import suggestions
from gpunode.plan.bootstrap import permission, probe, toolkit
from gpunode.plan.bootstrap import plan as bootstrap_plan
from gpunode.plan.bootstrap.installer import Installer
from gpunode.plan.bootstrap.stage import Blocker, Stage, StageName
from gpunode.plan.plan import Plan
from gpunode.report.inside import NO_CHANGE


class OutdatedError(Exception):
    """The plan may be outdated after a wait for another package manager. The action was not begun."""


@dataclass
class RemainingStages:
    stages: list[Stage]
    plan: Plan | None = None  # The plan of repairs. None if the host has no Python.
    fix: InstallToolkit | None = None
    disruptions: dict[StageName, list[Disruption]] = field(default_factory=dict)
    blocked_reason: dict[StageName, str] = field(default_factory=dict)
    is_kubernetes: bool = False  # As far as a shell can tell. Set only if the host has no Python.

    @property
    def next(self) -> Stage | None:
        return next((stage for stage in self.stages if stage.actions), None)

    @property
    def is_blocked(self) -> bool:
        return any(stage.blockers for stage in self.stages)

    @property
    def stop_reason(self) -> str | None:
        """The reason why the next stage is not permitted, if there is one."""
        return self.blocked_reason.get(self.next.name) if self.next else None

    @property
    def obstacles(self) -> str:
        """What blocks any stage, with the remedies, or else why the next is not permitted."""
        blockers = (blocker for stage in self.stages for blocker in stage.blockers)
        return " ".join(f"{one.evidence} {one.remedy}" for one in blockers) or self.stop_reason or ""

    def suggest_whole_settings(self, plan: Plan) -> None:
        """Make each stage suggest the permissions that all stages need, so that one more run is enough."""
        for_fixes = suggestions.suggested("allow", (finding.blocked_reason for finding in plan.findings))
        allow = [
            *suggestions.suggested("allow", self.blocked_reason.values()),
            *permission.for_later_reboot(plan.host, self.stages),
            *(name for name in for_fixes if name != "packages"),  # A bootstrap needs no permission for those.
        ]
        whole = partial(suggestions.whole, settings=plan.host.settings, allow=allow)
        self.blocked_reason = {name: whole(reason) for name, reason in self.blocked_reason.items()}
        self.stages = [
            replace(stage, later=whole(stage.later), notices=tuple(map(whole, stage.notices)))
            for stage in self.stages
        ]
        suggestions.make_whole(plan, allow)

    def impact_of(self, stage: Stage) -> Plan | None:
        """Return a stage's disruptions as a plan, the form that the drain and control-plane guard take."""
        return self.plan and Plan.of_edits(self.plan.host, self.disruptions.get(stage.name, []))


@dataclass
class StagePlanner:
    session: Session
    installer: Installer
    is_bootstrap: bool
    fix: InstallToolkit | None = None  # Remembered, since its finding disappears before its stage is over.

    def plan(self) -> RemainingStages:
        """Read the host and plan its stages. A shell is asked only if Python fails, to save a command."""
        self.session.reader.more_reads = bootstrap_plan.READS
        try:
            remaining = self.session.read(self._plan_snapshot)
        except HostError as error:
            remaining = self._without_python(error)
        self.fix = remaining.fix
        remaining.stages = [self._with_file_blockers(stage) for stage in remaining.stages]
        return remaining

    def _without_python(self, error: HostError) -> RemainingStages:
        if not self.is_bootstrap:
            raise error
        try:
            probed = self.installer.probe()
        except HostError:
            raise error from None
        if "python" in probed.has:
            raise error
        stages = probe.stages(probed, self.session.settings)
        return RemainingStages(stages, is_kubernetes="kubernetes" in probed.has)

    def _plan_snapshot(self, snapshot: Snapshot) -> RemainingStages:
        if snapshot.inside and self.is_bootstrap:
            raise HostError(NO_CHANGE)
        remaining = self._stages_for(self.session.plan_of(snapshot))
        if any(impact and impact.drains for impact in map(remaining.impact_of, remaining.stages)):
            return self._stages_for(self.session.plan_of(snapshot, for_a_drain=True))
        return remaining

    def _stages_for(self, plan: Plan) -> RemainingStages:
        host = plan.host
        stages = bootstrap_plan.stages(host) if self.is_bootstrap else []
        remaining = RemainingStages(stages, plan, self.fix)
        if not remaining.fix and not remaining.next:
            remaining.fix = plan.packages or (self._fix_for_error(plan) if self.is_bootstrap else None)
        if remaining.fix:
            fixing = toolkit.stage(host, remaining.fix.release)
            remaining.stages = [fixing if one.name == fixing.name else one for one in stages] or [fixing]
        is_controller = self.installer.is_controller(host.snapshot.boot_id)
        for stage in remaining.stages:
            remaining.disruptions[stage.name] = permission.disruptions(host, stage)
            if reason := permission.refusal(host, stage, is_controller):
                remaining.blocked_reason[stage.name] = reason
        remaining.suggest_whole_settings(plan)
        return remaining

    def _fix_for_error(self, plan: Plan) -> InstallToolkit | None:
        """Return the toolkit install that would fix an error. A bootstrap implies permission for packages."""
        if not any(finding.severity == "error" and finding.blocked_reason for finding in plan.findings):
            return None  # A toolkit that works stays, whatever its warnings.
        settings = plan.host.settings
        permitting = settings.model_copy(update={"allow": (*settings.allow, "packages")})
        findings = plan_from(plan.host.snapshot, permitting).findings
        edits = (edit for finding in findings if finding.severity == "error" for edit in finding.edits)
        return next((edit for edit in edits if isinstance(edit, InstallToolkit)), None)

    def _with_file_blockers(self, stage: Stage) -> Stage:
        for action in stage.actions:
            try:
                self.installer.check(action)
            except HostError as error:
                blocker = Blocker(f"{error}.", "Put the right file there, or fix the setting that names it.")
                stage = replace(stage, blockers=(*stage.blockers, blocker))
        return stage
