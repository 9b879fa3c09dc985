"""Changes a fleet in waves, and stops at the first failure that it causes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpunode.cluster.nodes import ClusterError
from gpunode.errors import HostError
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.model import HostReport
from gpunode.workflow import Session


@dataclass(eq=False)
class Job:
    """`report` is at every moment what should be said of the host, were the run to end then."""

    session: Session
    plan: Plan
    report: HostReport = field(init=False)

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
        self._servers: dict[str, Session] = {}
        self._unreachable: dict[str, str] = {}
        self._stopped: str | None = None
        self._waves = 0

    def saw(self, job: Job) -> None:
        """Every host that was read, with changes or without: it may be another's control-plane peer."""
        self._unreachable.pop(job.name, None)
        if job.plan.node.may_have_peers:
            self._servers[job.name] = job.session

    def could_not_read(self, name: str, address: str = "") -> None:
        self._unreachable[name] = address

    def run(self, jobs: Sequence[Job]) -> None:
        waiting = sorted(jobs, key=lambda job: self._places[job.name])
        for job in waiting:
            job.report = build.not_attempted(job.report, "the run was interrupted")
        proven = 0
        while waiting and not self._stopped:
            wave = self._take_wave(waiting, proven)
            if not wave:
                continue
            self._waves += 1
            if len(self._places) > 1:
                self._say(f"Wave {self._waves}: {', '.join(job.name for job in wave)}")
            self._stopped = "the run was interrupted"
            self._run_all(self._apply, wave)
            failed = [job.name for job in wave if _is_our_doing(job)]
            self._stopped = f"{', '.join(failed)} failed in wave {self._waves}" if failed else None
            proven += any(job.report.applied for job in wave)
        for job in waiting:
            self._pass_over(job, str(self._stopped))

    def _pass_over(self, job: Job, reason: str) -> None:
        job.report = build.not_attempted(job.report, reason)
        self._done(job)

    def _apply(self, job: Job) -> None:
        job.report = build.not_applied(job.name, job.plan, "The run was interrupted.", "unknown")
        try:
            job.report = job.session.apply(job.plan)
        except Exception as error:  # The rest of the wave must still be seen through.
            job.report = build.not_applied(job.name, job.plan, f"a bug in gpunode: {error!r}", "unknown")
        self._done(job)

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
            if trouble := self._trouble_among_peers(job):
                self._pass_over(job, f"it is a control-plane node, and {trouble}")
            else:
                wave.append(job)
        return wave

    def _trouble_among_peers(self, job: Job) -> str | None:
        """Asked afresh, since an earlier wave may have been the cause."""
        node = job.plan.node
        if not node.may_have_peers or not node.engines_answer:
            return None  # A server that is down already cannot cost the cluster its quorum.
        for name, session in self._servers.items():
            try:
                if name != job.name and not session.plan().node.engines_answer:
                    return f"the engine of its peer {name} does not answer"
            except HostError as error:
                return f"its peer {name} is unreachable: {error}"
        if job.session.roster and node.snapshot.cluster:
            return self._trouble_in_cluster(job, node.snapshot.cluster.node)
        if self._unreachable:
            return (
                f"{', '.join(self._unreachable)} could not be read and may be a peer. "
                "If it is not, leave it out with --limit, or set gpu_kubeconfig so that the cluster can tell"
            )
        return None

    def _trouble_in_cluster(self, job: Job, own_name: str) -> str | None:
        assert job.session.roster
        job.session.roster.forget()
        try:
            peers = [
                one for one in job.session.roster.nodes() if one.is_control_plane and one.name != own_name
            ]
        except ClusterError as error:
            return f"its peers could not be looked up: {error}"
        silent = {word for pair in self._unreachable.items() for word in pair}
        for peer in peers:
            if not peer.is_ready:
                return f"its peer {peer.name} is not Ready"
            if silent & {peer.name, *peer.addresses}:
                return f"its peer {peer.name} is unreachable"
        return None


def _is_our_doing(job: Job) -> bool:
    """A host that was failing before does not hold up the rest, unless the change left it worse."""
    report, node = job.report, job.plan.node
    if report.outcome == "rolled-back":
        return node.engines_answer
    was_failing = build.planned(job.name, job.plan).has_incurable_errors
    return report.is_bad and not (was_failing and report.applied and report.outcome is None)
