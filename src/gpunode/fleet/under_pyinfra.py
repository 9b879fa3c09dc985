"""The runner inside a plain `pyinfra` run, and the commands that deploys and operations are made of.

pyinfra's own batches never stop early, and which hosts have changes is known only once all are planned. So
hosts enqueue their jobs when their turn comes, and the first to need its result applies all that wait.
"""

import contextlib
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from pyinfra.api import FunctionCommand, Host, State
from pyinfra.api.exceptions import DeployError
from pyinfra.context import ctx_host, ctx_state

from gpunode.errors import GpunodeError, HostError, SettingsError
from gpunode.fleet import saved_plans
from gpunode.fleet.job import Job
from gpunode.fleet.live_target import LiveTarget, open_session, settings_of
from gpunode.fleet.plugin import internals, late
from gpunode.fleet.plugin.printing import printer_of
from gpunode.fleet.pool import Pool
from gpunode.fleet.runner import Planner, Runner
from gpunode.fleet.session import Session
from gpunode.formats.terminal import printable
from gpunode.model.settings import Settings
from gpunode.report import build
from gpunode.report.model import HostReport
from gpunode.transport.live import LiveTransport

SUDO_KEYS = ("_sudo", "_sudo_password")

_runners: WeakKeyDictionary[State, Runner] = WeakKeyDictionary()

internals.patch_pyinfra()


class _Bystander(LiveTarget):
    """A host that the deploy has not reached yet, or keeps from gpunode. Root is used only if need be."""

    def __init__(self, host: Host, sudo: dict[str, object]) -> None:
        try:
            super().__init__(host, settings_of(host))
        except GpunodeError:  # Its settings matter only if the deploy does reach it.
            super().__init__(host, Settings())
        self._sudo = {key: value for key, value in sudo.items() if key not in host.data.dict()}

    def open_if_any(self, traces: Sequence[str]) -> Session | None:
        host = self.host
        if host not in host.state.activated_hosts:
            raise HostError("the host is not connected")
        late.log_in_again(host)
        if not LiveTransport(host, {}).has_any_of(traces):
            return None
        with ctx_state.use(host.state), ctx_host.use(host):
            return open_session(host, self.settings, {**internals.arguments_of(host), **self._sudo})


def hosts_of(state: State) -> list[Host]:
    """Return the hosts of the run, within `--limit`."""
    return list(filter(state.is_host_in_limit, state.inventory))


def runner_of(host: Host) -> Runner:
    """Return the one runner of the run that `host` belongs to."""
    if host.state not in _runners:
        # The sudo that the deploy asks for also serves for a look at other hosts.
        arguments, own = internals.arguments_of(host), host.data.dict()
        sudo = {key: arguments[key] for key in SUDO_KEYS if arguments.get(key) and key not in own}
        hosts = {host.name: host for host in hosts_of(host.state)}
        targets = {name: _Bystander(host, sudo) for name, host in hosts.items()}
        _runners[host.state] = Runner(targets, Pool(), printer_of(host.state))
    return _runners[host.state]


def checked_settings(host: Host, **overrides: object) -> Settings:
    """Return a host's settings. A mistake in them ends the whole run, before any host is changed."""
    with _ending_the_run(host):
        return settings_of(host, **overrides)


def check_all_settings(host: Host) -> None:
    """End the run that `host` belongs to if the settings of any host are bad, or its saved plan is."""
    settings = {other.name: checked_settings(other) for other in hosts_of(host.state)}
    with _ending_the_run(host):
        saved_plans.check_hosts(settings, printer_of(host.state).progress)


def refuse_saved_plan(host: Host, what: str) -> None:
    """End the run if the host has `gpu_plan`, since `what` would make changes that nobody has reviewed."""
    with _ending_the_run(host):
        if host.data.get("gpu_plan") is not None:
            raise SettingsError(
                f"gpu_plan is set, but {what} cannot apply a saved plan; only the gpu_node deploy can"
            )


@contextlib.contextmanager
def _ending_the_run(host: Host) -> Iterator[None]:
    try:
        yield
    except GpunodeError as error:
        host.state.failed_hosts.add(host)  # Under --no-wait, pyinfra drops an operation's exception.
        whose = f"{host.name}: " if isinstance(error, SettingsError) else ""
        raise DeployError(printable(f"{whose}{error}")) from None


def plan(
    host: Host, settings: Settings, planner: Planner, scope: Sequence[str] | None = None
) -> tuple[HostReport, Job | None]:
    """Plan one host by the rules in `scope`, or by all. Return its report, and its job if it has changes."""
    runner = runner_of(host)
    try:
        session = open_session(host, settings)
    except HostError as error:
        return runner.failed(host.name, error), None
    session.scope = scope
    return runner.plan(session, planner)


def verify(host: Host, settings: Settings) -> HostReport:
    """Verify one host, and return its report."""
    try:
        return open_session(host, settings).verify()
    except HostError as error:
        return build.failed(host.name, str(error))


def apply_command(job: Job) -> FunctionCommand:
    """Return the command that carries out a job in its wave, and fails the host if that falls short."""

    # pyinfra uses the result only of a function that takes `state` and `host`.
    def apply(state: State, host: Host) -> bool:
        printer_of(state).flush()
        runner_of(host).apply(job)
        printer_of(state).flush()  # Before pyinfra asks whether to go on after a failure.
        state.failed_hosts.discard(host)  # The plan's verdict gives way to the one measured now.
        return _record_failure(host) if job.report.falls_short else True

    return FunctionCommand(apply, (), {})


def fail_command(report: HostReport) -> FunctionCommand:
    """Return the command that fails one host. An exception would end the run for all of them."""

    def fail(state: State, host: Host) -> bool:
        rules = dict.fromkeys(finding.rule for finding in report.findings if finding.severity == "error")
        host.log(printable(report.message or f"Errors remain: {', '.join(rules)}"))
        return _record_failure(host)

    return FunctionCommand(fail, (), {})


def _record_failure(host: Host) -> bool:
    """Count the host as failed, which pyinfra itself does not do under --no-wait, and return False."""
    if not internals.ignores_errors(host):
        host.state.failed_hosts.add(host)
    return False
