"""The deploys behind `deploys/*.py`, which your own deploys can call too."""

from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from pyinfra.api import FunctionCommand, Host, State, deploy, operation
from pyinfra.context import ctx_host

from gpunode import operations
from gpunode.fleet import planners, under_pyinfra
from gpunode.fleet.plugin import internals
from gpunode.fleet.plugin.printing import printer_of
from gpunode.fleet.runner import Planner
from gpunode.fleet.under_pyinfra import apply_command, checked_settings, fail_command, runner_of
from gpunode.model.settings import Settings
from gpunode.operations import Commands
from gpunode.report.wording import some_of

__all__ = ["bootstrap", "gpu_node", "revert", "uninstall", "verify"]

MOST_OPERATIONS = 3
PROVISIONAL = (
    "This plan does not know what the earlier operations will do: {}. "
    "If they change the host, gpunode plans again after them, and applies that plan."
)

_checked_runs: WeakSet[State] = WeakSet()


def _settings(host: Host) -> Settings:
    """Return a host's settings. The first host to get here checks those of all, before any is read."""
    if host.state not in _checked_runs:
        under_pyinfra.check_all_settings(host)
        _checked_runs.add(host.state)
    return checked_settings(host)


# Both take functions: pyinfra prints the arguments of operations under --debug-operations.
@operation()
def _when_executing(*, action: Callable[[], None]) -> Commands:
    if ctx_host.get().state.is_executing:
        action()
    yield from ()


@operation()
def _run(*, commands: Callable[[], list[FunctionCommand]]) -> Commands:
    yield from commands()


class _Turn:
    """One host's plan. It is made while pyinfra prepares, and again if earlier operations change the host."""

    def __init__(self, host: Host, planner: Planner) -> None:
        self._host, self._was_planned_again = host, False
        self._plan = partial(under_pyinfra.plan, host, _settings(host), planner)
        self._earlier = internals.operations_so_far(host)
        self.report, self._job = self._plan()
        shown = self.report
        if names := [name for name, _, may_change in self._earlier if may_change]:
            notice = PROVISIONAL.format(some_of(names, MOST_OPERATIONS))
            shown = shown.model_copy(update={"is_provisional": True, "notices": [*shown.notices, notice]})
        printer_of(host.state).add(shown, "plan")

    def line_up(self) -> None:
        host = self._host
        if any(result.executed for _, result, _ in self._earlier):
            self.report, self._job = self._plan()
            self._was_planned_again = True
            printer_of(host.state).add(self.report, "plan")
            # They may have removed the error that the first plan found.
            host.state.failed_hosts.discard(host)
        if self._job:
            runner_of(host).enqueue(self._job)

    def work(self) -> list[FunctionCommand]:
        if self._job:
            return [apply_command(self._job)]
        return [fail_command(self.report)] if self._was_planned_again and self.report.falls_short else []

    def failure(self) -> list[FunctionCommand]:
        return [] if self._was_planned_again else [fail_command(self.report)]

    @property
    def stops_short(self) -> bool:
        return self.report.falls_short and not self._job


def _plan_and_apply(planner: Planner, name: str) -> None:
    """Plan now, from one snapshot, and add the operations that apply the plan."""
    host = ctx_host.get()
    turn = _Turn(host, planner)
    # An operation of its own, so that a host that failed earlier, or whose `_if` is false, is in no wave.
    _when_executing(action=turn.line_up, name="Queue the hosts that have changes")
    _run(commands=turn.work, name=name)
    if turn.stops_short and turn.report.is_bad:
        _run(commands=turn.failure, name="Fail: errors that gpunode cannot fix")
    elif turn.stops_short:
        _run(commands=turn.failure, name="Stop: the next stage is not permitted")
    if turn.report.is_bad or turn.report.has_unfixable_errors:
        # For the exit code of a dry run. `fail_hosts` would stop to ask, or end the others' planning.
        host.state.failed_hosts.add(host)


@deploy("GPU node")
def bootstrap() -> None:
    """Install the driver, the toolkit and the runtime that is asked for, and then do `gpu_node`."""
    under_pyinfra.refuse_saved_plan(ctx_host.get(), "a bootstrap")
    _plan_and_apply(planners.for_bootstrap, "Install, repair and verify")


@deploy("GPU node")
def gpu_node() -> None:
    """Repair the host so that its containers get their GPUs, and verify that."""
    _plan_and_apply(planners.for_repair, "Repair and verify")


@deploy("GPU node")
def revert() -> None:
    """Undo the latest run among the hosts or, with `gpu_revert`, the run with that id or all."""
    host = ctx_host.get()
    under_pyinfra.refuse_saved_plan(host, "a revert")
    _plan_and_apply(lambda session: planners.for_revert(runner_of(host).latest_run(), session), "Revert")


@deploy("GPU node")
def uninstall() -> None:
    """Remove all that gpunode put on the host, apart from packages, and list what stays."""
    under_pyinfra.refuse_saved_plan(ctx_host.get(), "an uninstall")
    _plan_and_apply(planners.for_uninstall, "Uninstall")


@deploy("GPU node")
def verify() -> None:
    """Check NVML on the host and inside a container, and change nothing."""
    _settings(ctx_host.get())
    operations.verified(name="Verify on the host and in a container")
