"""The deploys behind `deploys/*.py`, which your own deploys can call too."""

from collections.abc import Callable
from weakref import WeakSet

from pyinfra.api import FunctionCommand, Host, State, deploy, operation
from pyinfra.context import ctx_host

from gpunode import operations
from gpunode.fleet import planners, under_pyinfra
from gpunode.fleet.runner import Planner
from gpunode.fleet.under_pyinfra import apply_command, checked_settings, fail_command, runner_of
from gpunode.model.settings import Settings
from gpunode.operations import Commands

__all__ = ["bootstrap", "gpu_node", "revert", "verify"]

_checked_runs: WeakSet[State] = WeakSet()


def _settings(host: Host) -> Settings:
    """Return a host's settings. The first host to get here checks those of all, before any is read."""
    if host.state not in _checked_runs:
        for other in under_pyinfra.hosts_of(host.state):
            checked_settings(other)
        _checked_runs.add(host.state)
    return checked_settings(host)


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
    """Plan now, from one snapshot, show the plan, and add the operations that apply what was shown."""
    host = ctx_host.get()
    report, job = under_pyinfra.plan(host, _settings(host), planner)
    under_pyinfra.log_report(host, report)
    # An operation of its own, so that a host that failed earlier, or whose `_if` is false, is in no wave.
    _when_executing(
        action=lambda: runner_of(host).enqueue(job) if job else None,
        name="Line up the hosts that have changes",
    )
    _run(commands=[apply_command(job)] if job else [], name=name)
    if report.is_bad and not job:
        _run(commands=[fail_command(report)], name="Fail: errors that gpunode cannot fix")
    elif report.falls_short and not job:
        _run(commands=[fail_command(report)], name="Stop: the next stage is not permitted")
    if report.is_bad or report.has_unfixable_errors:
        # For the exit code of a dry run. `fail_hosts` would stop to ask, or end the others' planning.
        host.state.failed_hosts.add(host)


@deploy("GPU node")
def bootstrap() -> None:
    """Install the driver, the toolkit and the runtime that is asked for, and then do `gpu_node`."""
    _plan_and_apply(planners.for_bootstrap, "Install, repair and verify")


@deploy("GPU node")
def gpu_node() -> None:
    """Repair the host so that its containers get their GPUs, and verify that."""
    _plan_and_apply(planners.for_repair, "Repair and verify")


@deploy("GPU node")
def revert() -> None:
    """Undo the latest run among the hosts or, with `gpu_revert=all`, every one."""
    host = ctx_host.get()
    _plan_and_apply(lambda session: planners.for_revert(runner_of(host).latest_run(), session), "Revert")


@deploy("GPU node")
def verify() -> None:
    """Check NVML on the host and inside a container, and change nothing."""
    _settings(ctx_host.get())
    operations.verified(name="Verify on the host and in a container")
