"""The writing of a saved plan, for `gpunode plan --out`."""

import errno
from pathlib import Path

from gpunode.cli.atomic import replace_file
from gpunode.fleet.job import Job
from gpunode.fleet.planners import for_repair
from gpunode.fleet.saved import document, record
from gpunode.fleet.saved.document import SavedHost
from gpunode.fleet.session import Session
from gpunode.report.model import RunReport
from gpunode.transport.documents import decode


class PlanFile:
    """Records each host's plan as it is made, and writes them all at the end of the run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._hosts: dict[str, SavedHost] = {}

    def planner(self, session: Session) -> Job:
        job = for_repair(session)
        if job.seen:
            self._hosts[session.name] = record.of_host(job.report, job.seen)
        return job

    def discard(self) -> None:
        """Remove an earlier plan, which would pass for this run's if this one fails or is killed."""
        self.path.unlink(missing_ok=True)

    def write(self, run: RunReport) -> None:
        if run.error:
            self.discard()
            return
        hosts = {host.name: self._hosts.get(host.name, SavedHost(unread=True)) for host in run.hosts}
        content = document.encoded(hosts)
        try:
            decode(content)
        except ValueError as error:
            raise OSError(
                errno.EFBIG, f"the plan would be too large ({error}); plan fewer hosts with --limit"
            ) from None
        replace_file(self.path, content)
