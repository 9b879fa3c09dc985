"""Plan, confirm and change in waves: what `apply`, `revert` and `bootstrap` share."""

from collections.abc import Callable
from functools import partial

from gpunode.cli.confirmation import confirm
from gpunode.cli.output import Printer
from gpunode.cli.sources import Hosts
from gpunode.errors import HostError, RefusalError
from gpunode.fleet.install.job import Planner
from gpunode.fleet.job import Job
from gpunode.fleet.rollout import Rollout
from gpunode.fleet.session import Session
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.wording import counted


def change(hosts: Hosts, planner: Planner, output: Printer, yes: bool) -> None:
    sessions: dict[str, Session] = {}

    def job_of(session: Session) -> Job:
        sessions[session.name] = session
        job = planner(session)
        if job.is_server and not job.seen:
            rollout.control_plane.add(job.name, hosts.address(job.name), partial(reader_of, job.name))
        rollout.saw(job)  # Now, since that frees most of its memory.
        return job

    def reader_of(name: str) -> Callable[[], Plan]:
        return sessions[name].glance

    def report(job: Job) -> None:
        output.add(job.report, plan_was_shown=True)

    rollout = Rollout(hosts.names, hosts.run_all, output.progress, report)
    jobs = []
    for name, job in hosts.each(job_of).items():
        if isinstance(job, HostError):
            output.add(build.failed(name, str(job)))
            find = partial(reader_of, name) if isinstance(job, RefusalError) else None
            rollout.control_plane.add(name, hosts.address(name), find)
            continue
        output.add(job.report)
        if job.has_work:
            job.session.show = output.show
            job.session.log = partial(_log, output, name)
            jobs.append(job)
            if output.as_json and not yes:
                output.show(job.report)
    if jobs and (yes or confirm(f"Apply these changes to {counted(len(jobs), 'host')}?")):
        with hosts.showing(rollout.counter):
            rollout.run(jobs)


def _log(output: Printer, name: str, line: str) -> None:
    output.progress(f"[{name}] {line}")
