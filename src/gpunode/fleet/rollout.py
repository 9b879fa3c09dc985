"""The rollout, which changes a fleet in waves and stops at the first failure that it causes."""

import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial

from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.job import Job
from gpunode.fleet.recheck import Recheck
from gpunode.formats import run_id
from gpunode.report import build
from gpunode.report.progress import ProgressCounter
from gpunode.report.render.change_lines import signature
from gpunode.report.wording import host_names

INTERRUPTED = "the run was interrupted"
ANY_CHANGE = "any"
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
        self._fleet: dict[str, Job] = {}  # Each host's latest.
        self._failed: set[Job] = set()
        self._changes: dict[Job, Hashable] = {}  # Equal for the jobs that make the same change.
        self._last_wave: list[Job] = []
        self.counter = ProgressCounter("preparing", 0)

    @cached_property
    def run_id(self) -> str:
        """The run's id. It is made as the first change begins, which may be long after the plan."""
        return run_id.new()

    def register(self, job: Job) -> None:
        """Record a planned host. Hosts with no changes count too, as control-plane peers."""
        self._fleet[job.name] = job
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
            self._changes[job] = signature(job.report)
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
        proven: Counter[Hashable] = Counter()  # The waves that went well: with each change, and in all.
        while waiting and not self._stopped:
            self._pause_and_recheck()
            if self._stopped or not (wave := self._take_wave(waiting, proven)):
                continue
            self._waves += 1
            self.counter.stage = f"wave {self._waves}"
            if len(self._positions) > 1:
                self._say(f"Wave {self._waves}: {_names(wave)}")
            self._run_all(self._apply, wave)
            if failed := [job for job in wave if job in self._failed]:
                self._stopped = f"{_names(failed)} failed in wave {self._waves}"
            if changes := {self._changes[job] for job in wave if job.proves_change_safe}:
                proven.update([ANY_CHANGE, *changes])
            self._last_wave = [job for job in wave if job.report.applied]
        for job in waiting:
            self._skip(job, str(self._stopped))

    def _pause_and_recheck(self) -> None:
        """Wait as the last wave's hosts ask, and stop the rollout if one of them is worse off by then."""
        wave, self._last_wave = self._last_wave, []
        seconds = max((job.session.settings.wave_pause for job in wave), default=0)
        if not seconds:
            return
        self.counter.stage = f"pause after wave {self._waves}"
        self._say(f"Waiting {seconds} seconds, and then checking wave {self._waves} again.")
        rechecks = {job: Recheck(job) for job in wave}
        self._run_all(lambda job: rechecks[job].begin(), wave)
        time.sleep(seconds)

        def recheck(job: Job) -> None:
            if report := rechecks[job].failure(seconds):
                job.report = report
                self._failed.add(job)
                self._done(job)

        self._run_all(recheck, wave)
        if failed := [job for job in wave if job in self._failed]:
            self._stopped = f"{_names(failed)} failed the check after wave {self._waves}"

    def _skip(self, job: Job, reason: str) -> None:
        job.report = job.not_attempted(reason)
        self._finish(job)

    def _apply(self, job: Job) -> None:
        try:
            with self.counter.in_flight(job.name):
                job.run(self.control_plane, self._fleet.values())
        except Exception as error:  # The rest of the wave must still finish.
            job.was_begun = True
            job.report = job.crashed(f"this is a bug in gpunode: {error!r}")
        if job.stops_rollout:
            self._failed.add(job)
        self._finish(job)

    def _take_wave(self, waiting: deque[Job], proven: Counter[Hashable]) -> list[Job]:
        """Take the longest prefix of `waiting` that each of its hosts permits as one wave.

        The limit holds for the wave as a whole, and for the hosts of each change, so each has a canary.
        """
        wave: list[Job] = []
        room, has_server = len(self._positions), False
        alike: Counter[Hashable] = Counter()
        while waiting:
            job = waiting[0]
            change, limit = self._changes[job], partial(job.session.settings.wave_limit, len(self._positions))
            room = min(room, limit(proven[ANY_CHANGE]))
            if len(wave) >= room or alike[change] >= limit(proven[change]):
                break
            if (wave and job.rank != wave[0].rank) or (has_server and job.is_server):
                break
            waiting.popleft()
            if reason := job.blocker(self.control_plane):
                self._skip(job, reason)
            else:
                wave.append(job)
                alike[change] += 1
                has_server = has_server or job.is_server
                if len(wave) > MAX_UNPACKED:
                    job.pack()
        return wave


def _names(jobs: Sequence[Job]) -> str:
    return host_names([job.name for job in jobs])
