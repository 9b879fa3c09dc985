"""The pyinfra commands that deploys and operations are made of."""

from pyinfra.api import FunctionCommand, Host, State
from pyinfra.api.exceptions import DeployError
from pyinfra.api.output import format_text

from gpunode.errors import HostError, RefusalError, SettingsError
from gpunode.fleet.connect import open_session, read_seconds
from gpunode.fleet.install.job import Planner
from gpunode.fleet.job import Job
from gpunode.fleet.pyinfra_runner import waves_of
from gpunode.fleet.session import Session, settings_from
from gpunode.formats.terminal import printable
from gpunode.model.settings import Settings
from gpunode.report import build
from gpunode.report.model import HostReport
from gpunode.report.render import text


def checked_settings(host: Host, **overrides: object) -> Settings:
    """A mistake ends the whole run here, before any host is changed."""
    given = {key: value for key, value in overrides.items() if value is not None}
    try:
        read_seconds(host.data.get("_timeout"))
        return settings_from({**host.data.dict(), **given})
    except SettingsError as error:
        host.state.failed_hosts.add(host)  # Under --no-wait, pyinfra drops an operation's exception.
        raise DeployError(f"{host.name}: {error}") from None


def log(host: Host, report: HostReport, plan_was_shown: bool = False) -> None:
    """With no pause between lines, so that hosts do not interleave."""
    for line, colour in text.lines(report, plan_was_shown):
        host.log(format_text(line, colour) if colour else line)


def verified(session: Session) -> HostReport:
    try:
        return session.verify()
    except HostError as error:
        return build.failed(session.name, str(error))


def session_of(host: Host, settings: Settings) -> Session:
    session = open_session(host, settings)
    session.log = lambda line: host.log(printable(line))
    session.show = lambda report: log(host, report)
    return session


def plan(host: Host, session: Session, planner: Planner) -> tuple[HostReport, Job | None]:
    """With no job if there is nothing to change."""
    rollout = waves_of(host).rollout
    try:
        job = planner(session)
    except HostError as error:
        if not isinstance(error, RefusalError):
            rollout.control_plane.could_not_read(host.name)
        return build.failed(host.name, str(error)), None
    rollout.saw(job)
    return job.report, job if job.has_work else None


def enlist(host: Host, job: Job) -> None:
    waves_of(host).enlist(job, lambda: log(host, job.report, plan_was_shown=True))


def _failed(host: Host) -> bool:
    """Records a failure for the exit status, which pyinfra itself does not do under --no-wait."""
    assert host.executing_op_hash
    operation = host.state.get_op_data_for_host(host, host.nested_executing_op_hash or host.executing_op_hash)
    if not operation.global_arguments["_ignore_errors"]:
        host.state.failed_hosts.add(host)
    return False


def apply_command(job: Job) -> FunctionCommand:
    # pyinfra heeds the result only of a function that takes `state` and `host`.
    def apply(state: State, host: Host) -> bool:
        enlist(host, job)
        waves_of(host).see_through(job)
        state.failed_hosts.discard(host)  # The plan's verdict gives way to the one measured now.
        return _failed(host) if job.report.falls_short else True

    return FunctionCommand(apply, (), {})


def fail_command(report: HostReport) -> FunctionCommand:
    """Fails one host. An exception would end the run for all of them."""

    def fail(state: State, host: Host) -> bool:
        rules = dict.fromkeys(finding.rule for finding in report.findings if finding.severity == "error")
        host.log(printable(report.message or f"Errors remain: {', '.join(rules)}"))
        return _failed(host)

    return FunctionCommand(fail, (), {})
