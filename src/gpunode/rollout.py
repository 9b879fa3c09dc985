"""Changes a fleet in waves, and stops at the first failure that it causes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpunode.control_plane import ControlPlane
from gpunode.errors import HostError
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.model import HostReport
from gpunode.workflow import Session

INTERRUPTED = "the run was interrupted"


@dataclass(eq=False)
class Job:
    """`report` is at every moment what should be said of the host, were the run to end then."""

    session: Session
    plan: Plan
    report: HostReport = field(init=False)
    was_begun: bool = False

    def __post_init__(self) -> None:
        self.report = build.planned(self.name, self.plan)

    @property
    def name(self) -> str:
        return self.session.name


RunAll = Callable[[Callable[[Job], None], Sequence[Job]], object]


class Rollout:
    """`run_all` does a wave's jobs at once. `done` gets each job that is over, attempted or not."""

    def __init__(
        self, hosts: Sequence[str], run_all: RunAll, say: Callable[[str], None], done: Callable[[Job], None]
    ) -> None:
        self._places = {name: place for place, name in enumerate(hosts)}
        self._run_all, self._say, self._done = run_all, say, done
        self.control_plane = ControlPlane()
        self._stopped: str | None = None
        self._waves = 0
        self._finished: set[Job] = set()

    def run(self, jobs: Sequence[Job]) -> None:
        waiting = sorted(jobs, key=lambda job: self._places[job.name])
        for job in waiting:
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
            self._finished.add(job)
            self._done(job)

    def _run_waves(self, waiting: list[Job]) -> None:
        proven = 0
        while waiting and not self._stopped:
            wave = self._take_wave(waiting, proven)
            if not wave:
                continue
            self._waves += 1
            if len(self._places) > 1:
                self._say(f"Wave {self._waves}: {', '.join(job.name for job in wave)}")
            self._run_all(self._apply, wave)
            failed = [job.name for job in wave if _is_our_doing(job)]
            if failed:
                self._stopped = f"{', '.join(failed)} failed in wave {self._waves}"
            proven += any(map(_is_proof, wave))
        for job in waiting:
            self._pass_over(job, str(self._stopped))

    def _pass_over(self, job: Job, reason: str) -> None:
        job.report = build.not_attempted(job.report, reason)
        self._finish(job)

    def _apply(self, job: Job) -> None:
        try:
            self._renew_and_apply(job)
        except Exception as error:  # The rest of the wave must still be seen through.
            job.was_begun = True
            job.report = build.not_applied(job.name, job.plan, f"a bug in gpunode: {error!r}", "unknown")
        self._finish(job)

    def _renew_and_apply(self, job: Job) -> None:
        try:
            job.plan = job.session.renew(job.plan)
        except HostError as error:
            job.report = build.not_changed(job.name, job.plan, str(error))
            return
        job.was_begun = True
        job.report = build.not_applied(job.name, job.plan, "The run was interrupted.", "unknown")
        job.report = job.session.apply(job.plan, lambda: self.control_plane.objection(job.session, job.plan))

    def _take_wave(self, waiting: list[Job], proven: int) -> list[Job]:
        """The longest start of `waiting` that each of its hosts permits."""
        wave: list[Job] = []
        room = len(self._places)
        while waiting:
            job = waiting[0]
            room = min(room, job.session.settings.wave_limit(len(self._places), proven))
            is_server = job.plan.node.is_control_plane
            if len(wave) >= room or (is_server and any(other.plan.node.is_control_plane for other in wave)):
                break
            waiting.pop(0)
            if trouble := self.control_plane.objection(job.session, job.plan):
                self._pass_over(job, trouble)
            else:
                wave.append(job)
        return wave


def _is_our_doing(job: Job) -> bool:
    """A host that was failing before does not hold up the rest, unless the change left it worse."""
    report = job.report
    if report.outcome == "rolled-back":
        return job.plan.node.engines_answer
    return job.was_begun and report.is_bad and not (report.was_foreseen and report.outcome is None)


def _is_proof(job: Job) -> bool:
    """A host whose checks fail anyway cannot show that the change is harmless."""
    return job.report.applied and all(check.result != "failed" for check in job.report.verification)
