"""The repair of the listed rules, when it is this host's turn."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

import gevent
from gevent.event import Event

from gpunode.fleet import runner
from gpunode.fleet.job import Job
from gpunode.fleet.node_cache import NodeCache
from gpunode.fleet.planners import for_repair
from gpunode.fleet.pool import Pool
from gpunode.fleet.recheck import Recheck
from gpunode.fleet.session import Session
from gpunode.kube.lease import DURATION_SECONDS, Lease, Obstacle
from gpunode.kube.nodes import ClusterError
from gpunode.kube.own_node import OwnNode
from gpunode.model.settings import Settings
from gpunode.plan import lasting
from gpunode.plan.plan import Plan
from gpunode.report.model import HostReport
from gpunode.watch.restraint import reasons_to_leave
from gpunode.watch.verdict import LONGEST_MESSAGE, bounded, verdict_on

RENEW_SECONDS = DURATION_SECONDS / 6
CHECKS_TO_SKIP = 4  # After an answer that will hardly have changed by the next check.

State = Literal["idle", "waiting", "repairing", "withheld", "stopped"]
Tell = Callable[[str, str, bool], None]  # Takes an event's reason and message, and whether it is a warning.


class Printer(runner.Printer, Protocol):
    def flush(self) -> None:
        """Print the reports that were added."""


class Alone:
    """Takes the place of the Lease on a host with no cluster, where a failure stops that host's repairs."""

    _stopped: Obstacle | None = None

    def obstacle(self) -> Obstacle | None:
        return self._stopped

    take = renew = release = obstacle

    def stop(self, failure: str) -> None:
        self._stopped = Obstacle(f"{self.how_to_resume()} A repair failed. {failure}", True)

    def how_to_resume(self) -> str:
        return "Nothing more is repaired until you restart `gpunode watch`."


@dataclass
class Repairer:
    rules: Collection[str]
    turn: Lease | Alone
    node: OwnNode | None
    open_session: Callable[[Settings], Session]
    printer: Printer
    stopping: Event
    is_in_a_pod: bool = False
    state: State = "idle"
    remark: str = ""  # Why the state is not idle.
    _owed: Callable[[], object] | None = None  # What the Lease has yet to be told.
    _asked: object = None
    _to_skip: int = 0

    def settle(self) -> None:
        """Tell the Lease how the last repair ended, if the API server was away then."""
        if self._owed:
            self._owed()
            self._owed = None

    def consider(self, plan: Plan, tell: Tell, on_start: Callable[[], None]) -> bool:
        """Repair what a check's plan has found, if that may be done now. Return whether it was begun."""
        found = {finding.rule for part in plan.with_kind_nodes for finding in part.findings}
        settings = plan.host.settings
        rules = sorted(rule for rule in found if rule in self.rules and settings.fixes(rule))
        asked, self._asked = self._asked, (rules, plan.host.snapshot.journal.revision, settings)
        if self._to_skip and asked == self._asked:
            self._to_skip -= 1
            return False
        self._to_skip = 0
        # A stop is followed until it is cleared, though the fault may be gone, so that its alert stays.
        if (rules or self.state == "stopped") and (obstacle := self.turn.obstacle()):
            return self._wait(obstacle, tell)
        if not rules:
            self.state, self.remark = "idle", ""
            return False
        left = reasons_to_leave(self.open_session(settings), plan, self.rules)
        if left.keys() >= set(rules):
            return self._rest("withheld", " ".join(dict.fromkeys(left[rule] for rule in rules)), tell)
        # Fixing one fault may bring another listed one to light.
        only = tuple(rule for rule in self.rules if rule not in left and settings.fixes(rule))
        return self._repair(settings.model_copy(update={"only": only}), tell, on_start)

    def _repair(self, settings: Settings, tell: Tell, on_start: Callable[[], None]) -> bool:
        session = self.open_session(settings)
        session.node_cache = NodeCache(self.node) if self.node else None
        run = runner.Runner({session.name: runner.Target(session)}, Pool(), self.printer)
        report, job = run.plan(session, for_repair)
        if job is None:
            steps = (found.next_step for found in report.findings if found.rule in settings.only)
            return self._rest("withheld", f"Nothing was repaired. {next(steps, report.message or '')}", tell)
        if self.is_in_a_pod and (units := [one.unit for one in report.restarts if one.stops_workloads]):
            remark = (
                f"Nothing was repaired, because a restart of {units[0]} disrupts pods, and could end the "
                "watch in mid-repair. Run `gpunode apply` from another machine."
            )
            return self._rest("withheld", remark, tell)
        self._owed = self.turn.release  # Before the write, whose answer may never come.
        if obstacle := self.turn.take():
            self._owed = None
            return self._wait(obstacle, tell)
        fixing = ", ".join(dict.fromkeys(found.rule for found in report.findings if found.fix == "planned"))
        self.state, self.remark = "repairing", "A repair is under way."
        failure: str | None = "It was interrupted, and its result is unknown."
        try:
            with self._renewing():
                tell("GPURepairStarted", f"The repair of {fixing} has begun.", False)
                self.printer.add(_about(settings.only, report), "plan")
                self.printer.flush()
                on_start()
                run.apply(job)
                self.printer.add(_about(settings.only, job.report), "result")
                failure = _failure(job) or self._failure_after_pause(job)
        finally:
            self.state, self.remark = "idle", ""
            self._conclude(job, fixing, failure and bounded(failure, LONGEST_MESSAGE // 2), tell)
        return job.was_begun

    def _conclude(self, job: Job, fixing: str, failure: str | None, tell: Tell) -> None:
        if failure:
            self._owed = partial(self.turn.stop, failure)
            self.state, self.remark = "stopped", self.turn.how_to_resume()
            tell("GPURepairFailed", f"The repair of {fixing} failed. {self.remark} {failure}", True)
        elif job.was_begun:
            tell("GPURepairDone", f"The repair of {fixing} is done, as the run {job.report.run}.", False)
        else:
            self._rest("withheld", f"Nothing was repaired. {job.report.message}", tell)
        with contextlib.suppress(ClusterError):  # Until it is told, the Lease stays taken.
            self.settle()
        self.printer.flush()

    def _failure_after_pause(self, job: Job) -> str | None:
        """Wait for `gpu_wave_pause`, and verify the host again, as a rollout does before its next wave."""
        if not (job.report.applied and (seconds := job.session.settings.wave_pause)):
            return None
        recheck = Recheck(job)
        recheck.begin()
        self.stopping.wait(seconds)
        worse = recheck.failure(seconds)
        return _cause(worse) if worse else None

    @contextlib.contextmanager
    def _renewing(self) -> Iterator[None]:
        is_over = Event()

        def renew() -> None:
            while not is_over.wait(RENEW_SECONDS):
                with contextlib.suppress(ClusterError):  # The repair itself may restart the API server.
                    self.turn.renew()

        renewer = gevent.spawn(renew)
        try:
            yield
        finally:
            is_over.set()
            renewer.join()  # A late renewal would clash with the release.

    def _wait(self, obstacle: Obstacle, tell: Tell) -> bool:
        if obstacle.needs_a_person:
            return self._rest("stopped", obstacle.text, tell)
        self.state, self.remark = "waiting", obstacle.text
        return False

    def _rest(self, state: State, remark: str, tell: Tell) -> bool:
        is_known_stop = self.state == state == "stopped"
        if remark != self.remark and not is_known_stop:
            tell(f"GPURepair{state.title()}", remark, True)
        self.state, self.remark, self._to_skip = state, remark, CHECKS_TO_SKIP
        return False


def _about(rules: Collection[str], report: HostReport) -> HostReport:
    """Leave out the advice that is not for a watch: to change `gpu_only`, or to install a watch."""
    findings = [found for found in report.findings if found.rule in rules or found.fix != "withheld"]
    notices = [notice for notice in report.notices if not notice.startswith(lasting.OPENING)]
    return report.model_copy(update={"findings": findings, "notices": notices})


def _failure(job: Job) -> str | None:
    """Return why a repair counts as failed. Each rollback does here, since no person is at hand."""
    has_failed = job.stops_rollout or (
        job.was_begun and (job.report.outcome or job.report.status == "pending")
    )
    return _cause(job.report) if has_failed else None


def _cause(report: HostReport) -> str:
    left = [finding for finding in report.findings if finding.fix != "applied"]
    return report.message or verdict_on(report.model_copy(update={"findings": left})).message
