"""The deploys behind `deploys/*.py`, which your own deploys can call too."""

from collections.abc import Callable
from weakref import WeakSet

from pyinfra.api import FunctionCommand, Host, State, deploy, operation
from pyinfra.context import ctx_host

from gpunode import operations
from gpunode.fleet import pyinfra_steps, revert_survey
from gpunode.fleet.install.job import Planner, for_bootstrap, for_repair, for_revert
from gpunode.fleet.job import Job
from gpunode.fleet.session import Session
from gpunode.model.settings import Settings
from gpunode.operations import Commands

__all__ = ["bootstrap", "gpu_node", "revert", "verify"]

_checked_runs: WeakSet[State] = WeakSet()


def _settings(host: Host) -> Settings:
    """The first host to get here checks the settings of all, before any of them is read."""
    if host.state not in _checked_runs:
        for other in host.state.inventory:
            if host.state.is_host_in_limit(other):
                pyinfra_steps.checked_settings(other)
        _checked_runs.add(host.state)
    return pyinfra_steps.checked_settings(host)


# Both take functions: pyinfra prints the arguments of operations under --debug-operations.
@operation()
def _when_executing(*, action: Callable[[], None]) -> Commands:
    if ctx_host.get().state.is_executing:
        action()
    yield from ()


@operation()
def _run(*, commands: list[FunctionCommand]) -> Commands:
    yield from commands


def _plan_and_apply(planner: Planner, name: str) -> None:
    """Plans now, from one snapshot, and shows the plan. What it showed is what it then applies."""
    host = ctx_host.get()
    report, job = pyinfra_steps.plan(host, pyinfra_steps.session_of(host, _settings(host)), planner)
    pyinfra_steps.log(host, report)

    def enlist(job: Job | None = job) -> None:
        if job:
            pyinfra_steps.enlist(host, job)

    # An operation of its own, so that a host that failed earlier, or whose `_if` is false, is in no wave.
    _when_executing(action=enlist, name="Line up the hosts that have changes")
    _run(commands=[pyinfra_steps.apply_command(job)] if job else [], name=name)
    if report.is_bad and not job:
        _run(commands=[pyinfra_steps.fail_command(report)], name="Fail: errors that gpunode cannot fix")
    elif report.falls_short and not job:
        _run(commands=[pyinfra_steps.fail_command(report)], name="Stop: the next stage is not permitted")
    if report.is_bad or report.has_unfixable_errors:
        # For the exit code of a dry run. `fail_hosts` would stop to ask, or end the others' planning.
        host.state.failed_hosts.add(host)


@deploy("GPU node")
def bootstrap() -> None:
    """Installs the driver, the toolkit and the runtime that is asked for, and then does `gpu_node`."""
    _plan_and_apply(for_bootstrap, "Install, repair and verify")


@deploy("GPU node")
def gpu_node() -> None:
    _plan_and_apply(for_repair, "Repair and verify")


@deploy("GPU node")
def revert() -> None:
    """Undoes the latest run among the hosts or, with `gpu_revert=all`, every one."""

    def planner(session: Session) -> Job:
        session.latest = revert_survey.latest_for(ctx_host.get())
        return for_revert(session)

    _plan_and_apply(planner, "Revert")


@deploy("GPU node")
def verify() -> None:
    _settings(ctx_host.get())
    operations.verified(name="Verify on the host and in a container")
