"""Hooks that keep the `pyinfra` command from exiting with 0 when it was stopped, or ran on no host."""

import sys

import click
import gevent
from pyinfra.api import State
from pyinfra.api.connect import connect_all, disconnect_all
from pyinfra.api.exceptions import PyinfraError

from gpunode.fleet import interrupts
from gpunode.fleet.plugin import printing


class _Interrupted(SystemExit):
    """The exit that a signal causes."""


def take_signals() -> None:
    interrupts.raise_in(gevent.get_hub().parent, _Interrupted)


def connect(state: State) -> None:
    take_signals()
    if not any(map(state.is_host_in_limit, state.inventory)):
        raise PyinfraError("No host matched. Check the name of the inventory, and any --limit.")
    connect_all(state)


def disconnect(state: State) -> None:
    """Disconnect on any exit of pyinfra. After a signal, first kill the operations, or every wave runs."""
    if isinstance(ending := sys.exc_info()[1], _Interrupted):
        assert state.pool is not None
        state.pool.kill()  # Waits, so that a drain can lift its cordon.
        click.echo("Exiting upon user request!", err=True)
    disconnect_all(state)
    printing.flush(state)
    if isinstance(ending, SystemExit) and not ending.code and _was_declined(state):
        raise click.ClickException("The run was not confirmed, so nothing was changed.")


def _was_declined(state: State) -> bool:
    flags = click.get_current_context().params
    never_asks = ("yes", "dry", "json_output", "debug_facts", "debug_operations")
    return bool(state.op_meta) and not state.is_executing and not any(map(flags.get, never_asks))
