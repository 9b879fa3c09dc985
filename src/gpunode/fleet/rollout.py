"""The rollout, which changes a fleet in waves and stops at the first failure that it causes."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property

from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.job import Job
from gpunode.formats import run_id
from gpunode.report import build
from gpunode.report.progress import ProgressCounter
from gpunode.report.wording import host_list

INTERRUPTED = "the run was interrupted"
MAX_NAMES = 12
MAX_UNPACKED = 100  # The plans that stay unpacked in a wave that has yet to begin.

RunAll = Callable[[Callable[[Job], None], Sequence[Job]], object]


class Rollout:
    """One run's waves. `run_all` runs a wave's jobs at once; `done` gets each ended job, attempted or not."""

    def __init__(
        self, hosts: Sequence[str], run_all: RunAll, say: Callable[[str], None], done: Callable[[Job], None]
    ) -> None:
        self._positions = {name: position for position, name in enumerate(hosts)}
        self._run_all, self._say, self._done = run_all, say, done
        self.control_plane = ControlPlane()
        self._stopped: str | None = None
        self._waves = 0
        self._finished: set[Job] = set()
        self._fleet: list[Job] = []
        self._failed: set[Job] = set()
        self.counter = ProgressCounter("preparing", 0)

    @cached_property
    def run_id(self) -> str:
        """The run's id. It is made as the first change begins, which may be long after the plan."""
        return run_id.new()

    def register(self, job: Job) -> None:
        """Record a planned host. Hosts with no changes count too, as control-plane peers."""
        self._fleet.append(job)
        if job.seen:
            self.control_plane.register(job.name, job.seen, job.session.glance)
        elif not job.is_server:
            self.control_plane.rule_out(job.name)
        job.pack()

    def run(self, jobs: Sequence[Job]) -> None:
        waiting = deque(sorted(jobs, key=lambda job: (job.rank, self._positions[job.name])))
        self.counter.restart(len(jobs))
        for job in waiting:
            job.session.run_id = self.run_id
            job.report = build.not_attempted(job.report, INTERRUPTED)
        try:
            self._run_waves(waiting)
        except BaseException:
            self._stopped = INTERRUPTED
            raise
        finally:
            for job in jobs:
                self._finish(job)

    def _finish(self, job: Job) -> None:
        if job not in self._finished:
            if job.was_begun:
                job.report.run = self.run_id
            self._finished.add(job)
            self.counter.done += 1
            self._done(job)
            job.pack()

    def _run_waves(self, waiting: deque[Job]) -> None:
        proven = 0
        while waiting and not self._stopped:
            if not (wave := self._take_wave(waiting, proven)):
                continue
            self._waves += 1
            self.counter.stage = f"wave {self._waves}"
            if len(self._positions) > 1:
                self._say(f"Wave {self._waves}: {_names(wave)}")
            self._run_all(self._apply, wave)
            if failed := [job for job in wave if job in self._failed]:
                self._stopped = f"{_names(failed)} failed in wave {self._waves}"
            proven += any(job.proves_change_safe for job in wave)
        for job in waiting:
            self._skip(job, str(self._stopped))

    def _skip(self, job: Job, reason: str) -> None:
        job.report = build.not_attempted(job.report, reason)
        self._finish(job)

    def _apply(self, job: Job) -> None:
        try:
            with self.counter.in_flight(job.name):
                job.run(self.control_plane, self._fleet)
        except Exception as error:  # The rest of the wave must still finish.
            job.was_begun = True
            job.report = job.crashed(f"a bug in gpunode: {error!r}")
        if job.stops_rollout:
            self._failed.add(job)
        self._finish(job)

    def _take_wave(self, waiting: deque[Job], proven: int) -> list[Job]:
        """Take the longest prefix of `waiting` that each of its hosts permits as one wave."""
        wave: list[Job] = []
        room, has_server = len(self._positions), False
        while waiting:
            job = waiting[0]
            room = min(room, job.session.settings.wave_limit(len(self._positions), proven))
            if len(wave) >= room or (wave and job.rank != wave[0].rank) or (has_server and job.is_server):
                break
            waiting.popleft()
            if reason := job.blocker(self.control_plane):
                self._skip(job, reason)
            else:
                wave.append(job)
                has_server = has_server or job.is_server
                if len(wave) > MAX_UNPACKED:
                    job.pack()
        return wave


def _names(jobs: Sequence[Job]) -> str:
    return host_list([job.name for job in jobs], MAX_NAMES if len(jobs) > MAX_NAMES else None)
