"""Plans hosts and changes them in waves. The deploys and the command line both drive this one runner."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Protocol, TypeVar

import gevent
from gevent.lock import Semaphore

from gpunode.errors import HostError, RefusalError
from gpunode.fleet.job import Job
from gpunode.fleet.pool import Pool, Slot, SlowHostThreshold
from gpunode.fleet.rollout import Rollout
from gpunode.fleet.session import Session
from gpunode.formats import run_id
from gpunode.model.settings import Settings
from gpunode.onhost.journal.lock import LOCKED_DIRECTORY
from gpunode.plan.bootstrap.probe import KUBERNETES_TRACES
from gpunode.plan.plan import Plan
from gpunode.plan.revert import named_run
from gpunode.plan.revert.latest_run import Choice, choose
from gpunode.report import build
from gpunode.report.model import HostReport
from gpunode.report.progress import ProgressCounter
from gpunode.report.render import meter
from gpunode.report.style import View

log = logging.getLogger(__name__)

S = TypeVar("S")
T = TypeVar("T")
Planner = Callable[[Session], Job]

HEAD_START_SECONDS = 5.0  # Of a wave's hosts over the next that find no slot.
# A host with neither has no journal, nor kind nodes that could have one.
JOURNAL_TRACES = (LOCKED_DIRECTORY, "/var/run/docker.sock")


class Target:
    """One host of a run. This class serves a session that is at hand, or the reason why there is none."""

    address = ""

    def __init__(self, session: Session | HostError) -> None:
        self._session = session
        self.settings: Settings | None = session.settings if isinstance(session, Session) else None

    def open(self) -> Session:
        """Return a session on the host, or raise `HostError`."""
        if isinstance(self._session, HostError):
            raise self._session
        return self._session

    def open_if_any(self, traces: Sequence[str]) -> Session | None:
        """Return a session for a look on behalf of other hosts, or None if it has none of these paths."""
        return self.open()


class Printer(Protocol):
    """Where a run's words go."""

    def progress(self, line: str) -> None:
        """Print a line about the run as a whole."""

    def log(self, name: str, line: str) -> None:
        """Print a line about one host."""

    def show(self, report: HostReport) -> None:
        """Print a plan that was made on the way."""

    def add(self, report: HostReport, view: View) -> None:
        """Take what is now known of a host, in place of any earlier report."""

    def meter(self, counter: ProgressCounter) -> meter.Meter:
        """Return what shows the progress of a long step."""


class Runner:
    def __init__(self, targets: Mapping[str, Target], pool: Pool, printer: Printer) -> None:
        self.targets, self._pool, self._printer = targets, pool, printer
        self._rollout = Rollout(list(targets), self._run_wave, printer.progress, self._finished)
        self._queue: dict[Job, bool] = {}  # Whether each still waits.
        self._applying, self._choosing = Semaphore(), Semaphore()
        # A host that is never planned may still be a control-plane peer of one that is.
        for name, target in targets.items():
            self._rollout.control_plane.add(name, target.address, partial(_peer_reader, target))

    def each(self, read: Callable[[Session], T]) -> dict[str, T | HostError]:
        """Call `read` for every host, many at a time, and return the results in inventory order."""
        return self._each(lambda target: target.open(), read)

    def reports(self, read: Callable[[Session], HostReport]) -> list[HostReport]:
        """Return what `read` says of each host, or that it failed. Nothing else of a host is kept."""
        return [
            build.failed(name, str(result)) if isinstance(result, HostError) else result
            for name, result in self.each(read).items()
        ]

    def plan(self, session: Session, planner: Planner) -> tuple[HostReport, Job | None]:
        """Plan one host, and return its report with the job to enqueue, if anything is to change."""
        session.log, session.show = partial(self._printer.log, session.name), self._printer.show
        try:
            job = planner(session)
        except HostError as error:
            return self.failed(session.name, error), None
        self._rollout.register(job)
        return job.report, job if job.has_work else None

    def plan_all(self, planner: Planner) -> list[Job]:
        """Plan every host, give the printer the plans, and return the jobs that change something."""
        jobs = []
        for name, planned in self.each(partial(self.plan, planner=planner)).items():
            report, job = (self.failed(name, planned), None) if isinstance(planned, HostError) else planned
            self._printer.add(report, "plan")
            if job:
                jobs.append(job)
        return jobs

    def enqueue(self, job: Job) -> None:
        """Line a job up for the next `apply`, unless it has been through one."""
        self._queue.setdefault(job, True)

    def apply(self, *jobs: Job) -> None:
        """Carry out `jobs` in waves, with all others that are enqueued, and return once they are over."""
        for job in jobs:
            self.enqueue(job)
        with self._applying:
            if any(self._queue[job] for job in jobs):
                waiting = [job for job, waits in self._queue.items() if waits]
                self._queue.update(dict.fromkeys(waiting, False))
                with self._showing(self._rollout.counter):
                    self._rollout.run(waiting)

    def latest_run(self) -> Choice | None:
        """Return what all hosts together say of the run to revert. With one host, its snapshot tells."""
        with self._choosing:
            return self._latest_run if len(self.targets) > 1 else None

    @cached_property
    def _latest_run(self) -> Choice:
        asked = {target.settings.revert for target in self.targets.values() if target.settings}
        if not any(map(run_id.parse, asked)):
            return choose(self._each_journal(Session.last_runs))
        if len(asked) > 1:
            return Choice(refusal="When gpu_revert is a run id, it must have the same value on all hosts.")
        (run,) = asked
        return named_run.choose(run, self._each_journal(lambda session: session.entries_of(run)))

    def _each_journal(self, read: Callable[[Session], list[T]]) -> dict[str, list[T] | HostError]:
        return self._each(
            lambda target: target.open_if_any(JOURNAL_TRACES),
            lambda session: read(session) if session else [],
        )

    def failed(self, name: str, error: HostError) -> HostReport:
        """Record that a host could not be planned, and return its report."""
        if not isinstance(error, RefusalError):
            self._rollout.control_plane.could_not_read(name)
        return build.failed(name, str(error))

    def _finished(self, job: Job) -> None:
        self._printer.add(job.report, "result")

    def _each(self, open_: Callable[[Target], S], read: Callable[[S], T]) -> dict[str, T | HostError]:
        counter, threshold = ProgressCounter("reading", len(self.targets)), SlowHostThreshold()

        def run(name: str, slot: Slot) -> T | HostError:
            try:
                with counter.in_flight(name):
                    session = open_(self.targets[name])
                    slot.keep_for(threshold.seconds)
                    return threshold.timed(partial(read, session))
            except HostError as error:
                log.debug("%s: %s", name, error)
                return type(error)(str(error))  # Without its traceback, which holds all that was read.
            finally:
                counter.done += 1

        with self._showing(counter):
            return dict(zip(self.targets, self._pool.map(run, list(self.targets)), strict=True))

    def _run_wave(self, run: Callable[[Job], None], jobs: Sequence[Job]) -> None:
        def run_in(job: Job, slot: Slot) -> None:
            slot.keep_for(HEAD_START_SECONDS)
            run(job)

        self._pool.map(run_in, jobs)

    @contextlib.contextmanager
    def _showing(self, counter: ProgressCounter) -> Iterator[None]:
        def repeat(tick: Callable[[], None]) -> None:
            while True:
                gevent.sleep(meter.LIVE_EVERY_SECONDS)
                tick()

        ticker = gevent.spawn(repeat, self._printer.meter(counter).tick)
        try:
            yield
        finally:
            ticker.kill()
            meter.erase()


def _peer_reader(target: Target) -> Callable[[], Plan] | None:
    session = target.open_if_any(KUBERNETES_TRACES)
    return session.glance if session else None
