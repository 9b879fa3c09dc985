"""The second look at a host that was changed, after the pause between two waves."""

import contextlib

from gpunode.errors import HostError
from gpunode.fleet.job import Job
from gpunode.report import build
from gpunode.report.model import HostReport


def _problems(report: HostReport) -> set[str]:
    errors = {found.rule for found in report.findings if found.severity == "error" and found.fix != "applied"}
    checks = (check for check in report.verification if check.result != "passed")
    return errors | {f"the {check.where} check" for check in checks}


class Recheck:
    """Holds what was wrong with a host before the pause, since only what is new stops a rollout."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._known = _problems(job.report)

    def _look(self) -> HostReport:
        session = self.job.session
        if self.job.report.verification:
            return session.verify()
        # After a revert or one part of the job, nobody expects a test container to work.
        return build.planned(session.name, session.glance()).model_copy(update={"verification": []})

    def begin(self) -> None:
        """Read a host whose report does not say how its change has left it."""
        if not self.job.report.verification:
            with contextlib.suppress(HostError):  # The look after the pause reports that.
                self._known |= _problems(self._look())

    def failure(self, seconds: int) -> HostReport | None:
        """Return the host's new report if it is worse off now, and otherwise None."""
        report, later = self.job.report, f"{seconds} seconds after its change"
        try:
            now = self._look()
        except HostError as error:
            return report.model_copy(
                update={"status": "failed", "message": f"The host could not be read {later}: {error}"}
            )
        if not (new := sorted(_problems(now) - self._known)):
            return None
        back = {finding.rule for finding in now.findings}
        fixed = [found for found in report.findings if found.fix == "applied" and found.rule not in back]
        message = f"The host was checked again {later}, and these now fail: {', '.join(new)}."
        update = {"findings": fixed + now.findings, "verification": now.verification}
        return report.model_copy(update={**update, "status": "errors", "message": message})
