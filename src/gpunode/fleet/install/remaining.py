"""What is left to do on a host, from one reading of it."""

import dataclasses
from dataclasses import dataclass, field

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


class OutdatedError(Exception):
    """The action was not begun. Another package manager was waited for, so the host must be read again."""


@dataclass
class RemainingStages:
    stages: list[Stage]
    plan: Plan | None = None  # The ordinary one. None without Python.
    fix: InstallToolkit | None = None
    harm: dict[StageName, list[Disruption]] = field(default_factory=dict)
    blocked_reason: dict[StageName, str] = field(default_factory=dict)
    is_kubernetes: bool = False  # As far as a shell can tell; only without Python.

    @property
    def next(self) -> Stage | None:
        return next((stage for stage in self.stages if stage.actions), None)

    @property
    def is_blocked(self) -> bool:
        return any(stage.blockers for stage in self.stages)

    @property
    def stop(self) -> str | None:
        """Why the next stage may not be done."""
        return self.blocked_reason.get(self.next.name) if self.next else None

    def suggest_whole_settings(self, plan: Plan) -> None:
        """So that one more run is enough, each stage names the permissions that all of them need."""
        node, of_repair = (
            plan.host,
            suggestions.suggested("allow", (one.blocked_reason for one in plan.findings)),
        )
        allow = [
            *suggestions.suggested("allow", self.blocked_reason.values()),
            *permission.for_later_reboot(node, self.stages),
            *(one for one in of_repair if one != "packages"),  # A bootstrap needs no permission for those.
        ]

        def whole(text: str) -> str:
            return suggestions.whole(text, node.settings, allow)

        self.blocked_reason = {name: whole(reason) for name, reason in self.blocked_reason.items()}
        self.stages = [
            dataclasses.replace(one, later=whole(one.later), notices=tuple(map(whole, one.notices)))
            for one in self.stages
        ]
        suggestions.make_whole(plan, allow)

    def harm_of(self, stage: Stage) -> Plan | None:
        """In the form that the drain and the control-plane guard take."""
        return self.plan and Plan.of_edits(self.plan.host, self.harm.get(stage.name, []))


@dataclass
class StagePlanner:
    session: Session
    installer: Installer
    is_bootstrap: bool
    fix: InstallToolkit | None = None  # Kept once seen, since its finding goes before its stage is over.

    def look(self) -> RemainingStages:
        """The shell is asked only where Python gives no answer, so a finished host costs one command."""
        self.session.reader.more_reads = bootstrap_plan.READS
        try:
            remaining = self.session.read(self._judge)
        except HostError as error:
            remaining = self._without_python(error)
        self.fix = remaining.fix
        remaining.stages = [self._checked(stage) for stage in remaining.stages]
        return remaining

    def _without_python(self, error: HostError) -> RemainingStages:
        if not self.is_bootstrap:
            raise error
        try:
            seen = self.installer.probe()
        except HostError:
            raise error from None
        remaining = RemainingStages(
            probe.stages(seen, self.session.settings), is_kubernetes="kubernetes" in seen.has
        )
        if "python" in seen.has:
            raise error
        return remaining

    def _judge(self, snapshot: Snapshot) -> RemainingStages:
        remaining = self._remaining(self.session.plan_of(snapshot))
        if any(harm and harm.drains for harm in map(remaining.harm_of, remaining.stages)):
            return self._remaining(self.session.plan_of(snapshot, for_a_drain=True))
        return remaining

    def _remaining(self, plan: Plan) -> RemainingStages:
        node = plan.host
        remaining = RemainingStages(
            list(bootstrap_plan.stages(node)) if self.is_bootstrap else [], plan, self.fix
        )
        if not remaining.fix and not remaining.next:
            remaining.fix = plan.packages or (self._fix_of_error(plan) if self.is_bootstrap else None)
        if remaining.fix:
            curing = toolkit.stage(node, remaining.fix.release)
            remaining.stages = [curing if one.name == curing.name else one for one in remaining.stages] or [
                curing
            ]
        remaining.stages = [stage for stage in remaining.stages if stage.name != "gpu_node"]
        is_controller = self.installer.is_controller(node.snapshot.boot_id)
        for stage in remaining.stages:
            remaining.harm[stage.name] = permission.disruptions(node, stage)
            if reason := permission.refusal(node, stage, is_controller):
                remaining.blocked_reason[stage.name] = reason
        remaining.suggest_whole_settings(plan)
        return remaining

    def _fix_of_error(self, plan: Plan) -> InstallToolkit | None:
        """A bootstrap is consent to packages. But a toolkit that works stays, whatever its warnings."""
        if not any(one.severity == "error" and one.blocked_reason for one in plan.findings):
            return None
        settings = plan.host.settings
        consenting = settings.model_copy(update={"allow": (*settings.allow, "packages")})
        errors = (
            one for one in plan_from(plan.host.snapshot, consenting).findings if one.severity == "error"
        )
        return next((edit for one in errors for edit in one.edits if isinstance(edit, InstallToolkit)), None)

    def _checked(self, stage: Stage) -> Stage:
        for action in stage.actions:
            try:
                self.installer.check(action)
            except HostError as error:
                blocker = Blocker(f"{error}.", "Put the right file there, or fix the setting that names it.")
                stage = dataclasses.replace(stage, blockers=(*stage.blockers, blocker))
        return stage
