"""The stages of one host as a job of a rollout."""

from collections.abc import Sequence

from gpunode.errors import HostError, RefusalError
from gpunode.fleet.apply_job import ApplyJob
from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.drain import Drain
from gpunode.fleet.install.progress import Progress
from gpunode.fleet.install.remaining import OutdatedError, StagePlanner
from gpunode.fleet.job import Job
from gpunode.kube.nodes import ClusterError
from gpunode.onhost.failure import REFUSED
from gpunode.plan.bootstrap import permission
from gpunode.plan.bootstrap.stage import Stage
from gpunode.plan.plan import Plan
from gpunode.report import bootstrap, build
from gpunode.report.model import HostReport

MAX_ROUNDS = 40
FOUNDERS, JOINING_SERVERS, AGENTS = range(3)


class InstallJob(Job):
    def __init__(self, stage_planner: StagePlanner) -> None:
        self.session, self._stage_planner = stage_planner.session, stage_planner
        self.progress = Progress(self.name, stage_planner.look())
        self.report = self.progress.report()
        self._drain: Drain | None = None
        self._has_harmed = False
        self._rest: ApplyJob | None = None

    @property
    def seen(self) -> Plan | None:
        return self.progress.remaining.plan

    @property
    def has_work(self) -> bool:
        remaining = self.progress.remaining
        if remaining.is_blocked or remaining.stop:
            return False
        return bool(remaining.next or (remaining.plan and not remaining.plan.is_empty))

    @property
    def rank(self) -> int:
        settings = self.session.settings
        if not (self._installs_k3s and settings.k3s_server):
            return FOUNDERS
        return JOINING_SERVERS if settings.k3s_role == "server" else AGENTS

    @property
    def _installs_k3s(self) -> bool:
        return self._stage_planner.is_bootstrap and self.session.settings.install_runtime == "k3s"

    @property
    def is_server(self) -> bool:
        is_one_now = self.seen.host.is_control_plane if self.seen else self.progress.remaining.is_kubernetes
        return is_one_now or (self._installs_k3s and self.rank != AGENTS)

    @property
    def is_unready_founder(self) -> bool:
        is_installed = any(
            one.name == "runtime" and one.status in ("changed", "unchanged") for one in self.report.stages
        )
        return self._installs_k3s and self.rank == FOUNDERS and not is_installed

    @property
    def is_left_broken(self) -> bool:
        """As by an upgrade, which nothing rolls back."""
        cluster = self.seen.host.snapshot.cluster if self.seen else None
        is_stuck = any(one.name == "reboot" and one.blockers for one in self.progress.remaining.stages)
        has_failed = self.report.status in ("errors", "failed")
        return has_failed and (is_stuck or bool(cluster and cluster.has_our_cordon))

    @property
    def stops_rollout(self) -> bool:
        if self._rest and not self.progress.done:
            return self._rest.stops_rollout
        # A host that only waits for its first reboot has lost nothing.
        return self.was_begun and (
            self.report.is_bad or (self._has_harmed and self.report.status == "pending")
        )

    def blocker(self, control_plane: ControlPlane) -> str | None:
        remaining = self.progress.remaining
        plan = remaining.harm_of(remaining.next) if remaining.next else remaining.plan
        return control_plane.blocker(self.session, plan) if plan else None

    def crashed(self, message: str) -> HostReport:
        if self._rest:
            return self.progress.with_stages(self._rest.crashed(message))
        return self.progress.failed(message, "unknown")

    def run(self, control_plane: ControlPlane, fleet: Sequence[Job]) -> None:
        try:
            if self.progress.remaining.next:
                with self._stage_planner.installer.locked():
                    self._do_stages(control_plane, fleet)
            else:
                self._repair_and_verify(control_plane)
        except (HostError, ClusterError) as error:
            self.report = self.progress.failed(str(error))
        finally:
            self._end_drain()

    def _look(self, control_plane: ControlPlane) -> None:
        if self.session.node_cache:
            self.session.node_cache.forget()
        self.progress.see(self._stage_planner.look())
        if self.seen:
            control_plane.register(self.name, self.seen, self.session.glance)
            if self.seen.host.snapshot.journal.at_work:
                raise RefusalError("another gpunode run is changing it.")

    def _do_stages(self, control_plane: ControlPlane, fleet: Sequence[Job]) -> None:
        tried: list[Stage] = []
        for _ in range(MAX_ROUNDS):
            self._look(control_plane)
            remaining = self.progress.remaining
            if remaining.is_blocked or remaining.stop:
                self.report = self.progress.report()
                return
            if (stage := remaining.next) is None:
                self._repair_and_verify(control_plane)
                return
            if reason := self._waits_for_others(stage, fleet):
                self.report = self.progress.stopped(reason)
                return
            if any((one.name, one.actions) == (stage.name, stage.actions) for one in tried):
                self.progress.current = stage.name
                left = _as_verb(bootstrap.step(stage.actions[0]).text)
                raise HostError(
                    f"The stage {stage.name} makes no progress: once done, it still has to {left}."
                )
            self._make_way(stage, control_plane)
            try:
                self._do(stage)
                tried.append(stage)
            except OutdatedError:
                # The lists may have aged meanwhile, so a refresh may come again. A reboot may not.
                tried = list(filter(permission.reboots, tried))
        raise HostError(f"The stages have not come to an end in {MAX_ROUNDS} rounds.")

    def _waits_for_others(self, stage: Stage, fleet: Sequence[Job]) -> str | None:
        others = [one for one in fleet if isinstance(one, InstallJob) and one is not self]
        if stage.name == "runtime" and self.rank != FOUNDERS:
            unready = ", ".join(one.name for one in others if one.is_unready_founder)
            return f"It joins no cluster until k3s runs on {unready}; run again then." if unready else None
        # Or each run after a failed upgrade would cost the fleet one more host.
        is_upgrade = stage.name == "driver" and stage.disruption
        if is_upgrade and (broken := ", ".join(one.name for one in others if one.is_left_broken)):
            return (
                f"Its driver stays until {broken} works again, since the same change may have broken that. "
                "If it has not, leave that out with --limit."
            )
        return None

    def _make_way(self, stage: Stage, control_plane: ControlPlane) -> None:
        harm = self.progress.remaining.harm_of(stage)
        if harm is None or permission.only_prepares(stage):
            return
        if not (harm.disruptions or stage.disruption or permission.reboots(stage)):
            return
        self._heed(control_plane)
        if harm.drains and not self._drain:
            self.was_begun = True
            drain = Drain(self.session.node_cache, harm, self.session.log)
            drain.begin()
            self._drain, self.progress.drained = drain, harm
            self.session.hold_cordon(harm)
            self._heed(control_plane)  # A drain can take minutes.
        self._has_harmed = self._has_harmed or bool(stage.disruption or harm.disruptions)

    def _heed(self, control_plane: ControlPlane) -> None:
        if trouble := self.blocker(control_plane):
            raise RefusalError(f"{trouble}.")

    def _do(self, stage: Stage) -> None:
        self.was_begun, self.progress.current = True, stage.name
        for action in stage.actions:
            text = bootstrap.step(action).text
            self.session.log(f"{stage.name}: {text}")
            self.report = self.progress.failed("The run was interrupted.", "unknown")
            try:
                self._stage_planner.installer.perform(action)
            except HostError as error:
                raise HostError(f"The stage {stage.name} could not {_as_verb(text)}: {error}") from None
            self.progress.finished_action(stage)
        self.report = self.progress.failed("The run was interrupted.", "unknown")

    def _repair_and_verify(self, control_plane: ControlPlane) -> None:
        plan = self.seen
        assert plan, "without Python, there is always a stage to do"
        if plan.packages:
            self.session.why_no_packages = "The toolkit's packages are installed, but that did not fix it."
            plan = self.session.plan()
        if plan.changes_anything:
            self._repair(plan, control_plane)
            return
        verified = self._verified(plan)
        if plan.uncordons and _has_passed(verified):
            self._repair(plan, control_plane)
            self.report.verification = verified.verification
            return
        if plan.uncordons:
            stays = f"Node {plan.node_name} stays cordoned until a run finds this host working."
            verified.message = "\n".join(filter(None, [verified.message, stays]))
        self.report = self.progress.with_stages(verified)

    def _verified(self, plan: Plan) -> HostReport:
        if self.session.scope is not None:
            return build.planned(self.name, plan)
        if plan.host.engines:
            return self.session.verify()
        return build.diagnosed(self.name, self.session.examine())

    def _repair(self, plan: Plan, control_plane: ControlPlane) -> None:
        self._heed(control_plane)
        self._rest = ApplyJob(self.session, plan)
        if self.progress.done:
            self.session.reader.deep = True  # So that CUDA is started on the host too, as `verify` does.
            # No plan could show these diffs earlier.
            self.session.show(self._rest.report.model_copy(update={"verification": [], "not_checked": []}))
        try:
            self._rest.run(control_plane, ())
        finally:
            self.was_begun = self.was_begun or self._rest.was_begun
            self.report = self.progress.with_stages(self._rest.report)

    def _end_drain(self) -> None:
        """The cordon is lifted only from a host that is verified, or that was not harmed."""
        if self._drain:
            self.session.hold_cordon(None)
            self._drain.end(_has_passed(self.report), None if self._has_harmed else REFUSED)
            self.report = self._drain.add_to(self.report)


def _has_passed(report: HostReport) -> bool:
    results = {check.result for check in report.verification}
    is_in_doubt = report.status == "failed" or (report.is_bad and "not-checked" in results)
    return "passed" in results and "failed" not in results and not is_in_doubt


def _as_verb(step: str) -> str:
    step = step.partition(", if it")[0]  # What a fetch is checked against.
    return f"write the {step}" if step.startswith("file ") else step
