"""The job that does one host's stages within a rollout."""

import contextlib
from collections.abc import Collection

from gpunode.errors import HostError, RefusalError
from gpunode.fleet.apply_job import ApplyJob, Check, Review
from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.drain import Drain
from gpunode.fleet.install.history_entry import InstallEntry
from gpunode.fleet.install.progress import Progress
from gpunode.fleet.install.stage_planner import OutdatedError, StagePlanner
from gpunode.fleet.job import Job
from gpunode.formats.releases import is_within
from gpunode.kube.nodes import ClusterError
from gpunode.onhost.failure import REFUSED
from gpunode.onhost.journal import logbook
from gpunode.plan.bootstrap import permission
from gpunode.plan.bootstrap.runtime import k3s
from gpunode.plan.bootstrap.stage import Stage
from gpunode.plan.plan import Plan
from gpunode.report import bootstrap, build
from gpunode.report.model import HostReport
from gpunode.rules.driver.kernel_facts import library_version

MAX_ROUNDS = 40
HALF_UPGRADED, FIRST_SERVERS, JOINING_SERVERS, AGENTS = range(-1, 3)


class InstallJob(Job):
    def __init__(self, stage_planner: StagePlanner, review: Review | None = None) -> None:
        self._review = review
        self.session, self._stage_planner = stage_planner.session, stage_planner
        self.progress = Progress(self.name, stage_planner.plan())
        self.report = self.progress.report()
        self._drain: Drain | None = None
        self._has_disrupted = False
        self._repair_job: ApplyJob | None = None

    @property
    def seen(self) -> Plan | None:
        return self.progress.remaining.plan

    @property
    def has_work(self) -> bool:
        remaining = self.progress.remaining
        if remaining.is_blocked or remaining.stop_reason:
            return False
        return bool(remaining.next or (remaining.plan and not remaining.plan.is_empty))

    @property
    def rank(self) -> int:
        """A host whose upgrade was cut short goes first, so that the same failure costs no second host."""
        stages = self.progress.remaining.stages
        awaits_runtime = any(stage.name == "runtime" and stage.actions for stage in stages)
        return HALF_UPGRADED if self._has_failing_upgrade and not awaits_runtime else self._place_in_cluster

    @property
    def _has_failing_upgrade(self) -> bool:
        """Whether the wanted driver is installed and a module is loaded, but NVML fails."""
        wanted, host = self.session.settings.driver_version, self.seen.host if self.seen else None
        if not (wanted and host and host.driver and is_within(library_version(host), wanted)):
            return False
        is_other_loaded = host.driver.module_version not in ("", library_version(host))
        return is_other_loaded or bool(host.driver.nvml.errors())

    @property
    def _place_in_cluster(self) -> int:
        settings = self.session.settings
        if not (self._installs_k3s and settings.k3s_server):
            return FIRST_SERVERS
        return JOINING_SERVERS if settings.k3s_role == "server" else AGENTS

    @property
    def _installs_k3s(self) -> bool:
        return self._stage_planner.is_bootstrap and self.session.settings.install_runtime == "k3s"

    @property
    def is_server(self) -> bool:
        is_already = self.seen.host.is_control_plane if self.seen else self.progress.remaining.is_kubernetes
        return is_already or (self._installs_k3s and self._place_in_cluster != AGENTS)

    @property
    def is_unready_first_server(self) -> bool:
        installed = [stage.name for stage in self.report.stages if stage.status in ("changed", "unchanged")]
        return self._installs_k3s and self._place_in_cluster == FIRST_SERVERS and "runtime" not in installed

    @property
    def is_left_broken(self) -> bool:
        """Whether an earlier change left the host broken, as an upgrade can: nothing rolls that back."""
        cluster = self.seen.host.snapshot.cluster if self.seen else None
        is_stuck = any(stage.name == "reboot" and stage.blockers for stage in self.progress.remaining.stages)
        has_failed = self.report.status in ("errors", "failed")
        return has_failed and (
            is_stuck or self._has_failing_upgrade or bool(cluster and cluster.has_our_cordon)
        )

    @property
    def stops_rollout(self) -> bool:
        if self._repair_job and not self.progress.done:
            return self._repair_job.stops_rollout
        # A host that only waits for its first reboot has lost nothing.
        is_left_disrupted = self._has_disrupted and self.report.status == "pending"
        return self.was_begun and (self.report.is_bad or is_left_disrupted)

    def blocker(self, control_plane: ControlPlane) -> str | None:
        remaining = self.progress.remaining
        plan = remaining.impact_of(remaining.next) if remaining.next else remaining.plan
        return control_plane.blocker(self.session, plan) if plan else None

    def not_attempted(self, reason: str) -> HostReport:
        driver = self.seen.host.driver if self.seen else None
        if not (self.seen and driver and driver.module_version):
            return super().not_attempted(reason)
        report = super().not_attempted(f"{reason}. This host still runs driver {driver.module_version}")
        return report.model_copy(
            update={"findings": report.findings or build.planned(self.name, self.seen).drifted}
        )

    def crashed(self, message: str) -> HostReport:
        if self._repair_job:
            return self.progress.with_stages(self._repair_job.crashed(message))
        return self.progress.failed(message, "unknown")

    def run(self, control_plane: ControlPlane, fleet: Collection[Job]) -> None:
        try:
            if self.progress.remaining.next:
                with self._stage_planner.installer.locked():
                    self._do_stages_on_record(control_plane, fleet)
            else:
                self._repair_and_verify(control_plane)
        except (HostError, ClusterError) as error:
            self.report = self.progress.failed(str(error))
        finally:
            self._end_drain()
        if self._has_disrupted and self.report.stages[-1].status == "waiting":
            self._add_state()

    def _add_state(self) -> None:
        """Add to the report how an upgrade that stopped midway has left the host, if that can be read."""
        with contextlib.suppress(HostError, ClusterError):  # The report has the failure that came first.
            now = build.planned(self.name, self.session.glance())
            errors = [found for found in now.findings if found.severity == "error" and found.fix != "planned"]
            on_host = [check for check in now.verification if check.where == "host"]
            update = {"findings": [*errors, *now.drifted], "verification": on_host}
            self.report = self.report.model_copy(update=update)

    @property
    def _check(self) -> Check | None:
        if self._review is None:
            return None
        return self._review.require_nothing_new if self.progress.done else self._review.require_same

    def _replan(self, control_plane: ControlPlane) -> None:
        if self.session.node_cache:
            self.session.node_cache.forget()
        self.progress.update(self._stage_planner.plan())
        if self.seen:
            control_plane.register(self.name, self.seen, self.session.glance)
            if self.seen.host.snapshot.journal.at_work:
                raise RefusalError("another gpunode run is changing it.")
            if self._check:
                self._check(self.progress.report(), self.seen)

    def _do_stages_on_record(self, control_plane: ControlPlane, fleet: Collection[Job]) -> None:
        """Do the stages, and enter them in the host's history. Ctrl-C leaves them as interrupted."""
        entry = InstallEntry(self.session, self._stage_planner.is_bootstrap, self.progress.rules)
        try:
            self._do_stages(control_plane, fleet, entry)
        except (HostError, ClusterError):
            entry.end(logbook.UNFINISHED)
            raise
        entry.end(logbook.UNFINISHED)  # Unless they came to their end, one is blocked or must wait.

    def _do_stages(self, control_plane: ControlPlane, fleet: Collection[Job], entry: InstallEntry) -> None:
        tried: list[Stage] = []
        for _ in range(MAX_ROUNDS):
            self._replan(control_plane)
            remaining = self.progress.remaining
            if remaining.is_blocked and not self._stage_planner.is_bootstrap:
                # Only fresh lists may show that a release is not on offer. The other fixes need not wait.
                entry.end(logbook.UNFINISHED)
                self._repair_and_verify(control_plane)
                return
            if remaining.is_blocked or remaining.stop_reason:
                self.report = self.progress.report()
                return
            if (stage := remaining.next) is None:
                entry.end(logbook.DONE)
                self._repair_and_verify(control_plane)
                return
            if reason := self._reason_to_wait(stage, fleet):
                self.report = self.progress.unfinished("pending", reason)
                return
            if any((done.name, done.actions) == (stage.name, stage.actions) for done in tried):
                self.progress.current = stage.name
                step = _as_verb(bootstrap.step(stage.actions[0]).text)
                raise HostError(
                    f"The {stage.name} stage makes no progress: it ran, but still needs to {step}."
                )
            self._prepare_for_disruption(stage, control_plane)
            try:
                self._do_stage(stage, entry)
                tried.append(stage)
            except OutdatedError:
                # The lists may have aged meanwhile, so a refresh may come again. A reboot may not.
                tried = list(filter(permission.reboots, tried))
        raise HostError(f"The stages are still not finished after {MAX_ROUNDS} rounds of changes.")

    def _reason_to_wait(self, stage: Stage, fleet: Collection[Job]) -> str | None:
        others = [job for job in fleet if isinstance(job, InstallJob) and job is not self]
        if stage.name == "runtime" and self._place_in_cluster != FIRST_SERVERS:
            if unready := ", ".join(job.name for job in others if job.is_unready_first_server):
                return f"This host cannot join the cluster until k3s runs on {unready}. Then run again."
            servers = {job.name: job.seen.host for job in others if job.is_server and job.seen}
            return k3s.reason_not_to_join(self.seen.host, servers) if self.seen else None
        # Otherwise each run after a failed upgrade would cost the fleet one more host.
        is_upgrade = stage.name == "driver" and stage.disruption
        if is_upgrade and (broken := ", ".join(job.name for job in others if job.is_left_broken)):
            return (
                f"The driver change was skipped, because the same change may have broken {broken}. "
                f"Fix {broken}, or use --limit to exclude what failed for another reason."
            )
        return None

    def _prepare_for_disruption(self, stage: Stage, control_plane: ControlPlane) -> None:
        impact = self.progress.remaining.impact_of(stage)
        if impact is None or permission.only_prepares(stage):
            return
        if not (impact.disruptions or stage.disruption or permission.reboots(stage)):
            return
        self._check_control_plane(control_plane)
        if impact.drains and not self._drain:
            self.was_begun = True
            drain = Drain(self.session.node_cache, impact, self.session.log)
            drain.begin()
            self._drain, self.progress.drained = drain, impact
            self.session.hold_cordon(impact)
            self._check_control_plane(control_plane)  # A drain can take minutes.
        self._has_disrupted = self._has_disrupted or bool(stage.disruption or impact.disruptions)

    def _check_control_plane(self, control_plane: ControlPlane) -> None:
        if reason := self.blocker(control_plane):
            raise RefusalError(f"{reason}.")

    def _do_stage(self, stage: Stage, entry: InstallEntry) -> None:
        self.was_begun, self.progress.current = True, stage.name
        for action in stage.actions:
            text = bootstrap.step(action).text
            self.session.log(f"{stage.name}: {text}")
            self.report = self.progress.failed("The run was interrupted.", "unknown")
            entry.begin(action)
            try:
                self._stage_planner.installer.perform(action)
            except HostError as error:
                raise HostError(f"The {stage.name} stage could not {_as_verb(text)}: {error}") from None
            self.progress.finished_action(stage)
        self.report = self.progress.failed("The run was interrupted.", "unknown")

    def _repair_and_verify(self, control_plane: ControlPlane) -> None:
        plan = self.seen
        assert plan, "without Python, there is always a stage to do"
        if plan.packages:
            in_vain = "The toolkit's packages were installed, but the fault remains."
            self.session.why_no_packages = self.progress.remaining.obstacles or in_vain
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
        if self.session.scope is not None or plan.host.builds_image:
            return build.planned(self.name, plan)
        if plan.host.engines:
            return self.session.verify()
        return build.diagnosed(self.name, self.session.examine())

    def _repair(self, plan: Plan, control_plane: ControlPlane) -> None:
        self._check_control_plane(control_plane)
        self._repair_job = ApplyJob(self.session, plan, self._check)
        if self.progress.done:
            self.session.reader.deep = True  # So that CUDA is started on the host too, as `verify` does.
            diffs = self._repair_job.report.model_copy(update={"verification": [], "not_checked": []})
            self.session.show(diffs)  # No plan could show these earlier.
        try:
            self._repair_job.run(control_plane, ())
        finally:
            self.was_begun = self.was_begun or self._repair_job.was_begun
            self.report = self.progress.with_stages(self._repair_job.report)

    def _end_drain(self) -> None:
        """End the drain. The cordon is lifted only from a host that is verified, or was not disrupted."""
        if self._drain:
            self.session.hold_cordon(None)
            self._drain.end(_has_passed(self.report), None if self._has_disrupted else REFUSED)
            self.report = self._drain.add_to(self.report)


def _has_passed(report: HostReport) -> bool:
    results = {check.result for check in report.verification}
    is_in_doubt = report.status == "failed" or (report.is_bad and "not-checked" in results)
    return "passed" in results and "failed" not in results and not is_in_doubt


def _as_verb(step: str) -> str:
    return step.partition(", if it")[0]  # The rest says what a fetch is checked against.
