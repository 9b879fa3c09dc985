"""Sets pyinfra up for the hosts that a command is about."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpunode.fleet import patched_pyinfra  # noqa: F401  It must come before the other imports.

# isort: split
import gevent
from pyinfra import logger
from pyinfra.api import Config, Host, State
from pyinfra.api.exceptions import PyinfraError
from pyinfra.context import ctx_config, ctx_inventory, ctx_state

from gpunode.errors import GpunodeError, SettingsError
from gpunode.fleet import interrupts
from gpunode.fleet.connect import read_seconds
from gpunode.fleet.hosts import Fleet
from gpunode.fleet.inventory.load import hosts_within, load_inventory
from gpunode.fleet.pool import Pool
from gpunode.fleet.session import settings_from
from gpunode.model.settings import Settings
from gpunode.transport.ssh import client


def _settings_of(host: Host) -> Settings:
    try:
        read_seconds(host.data.get("_timeout"))
        return settings_from(host.data.dict())
    except SettingsError as error:
        raise SettingsError(f"{host.name}: {error}") from None


@contextlib.contextmanager
def fleet(target: str, limits: Sequence[str], data: dict[str, Any]) -> Iterator[Fleet]:
    logger.setLevel(logging.ERROR)
    gevent.get_hub().NOT_ERROR += (KeyboardInterrupt,)  # Or gevent prints it, beside our own message.
    state, config = State(), Config()
    state.cwd = os.getcwd()
    ctx_state.set(state)
    ctx_config.set(config)
    inventory = load_inventory(target, limits, data)
    ctx_inventory.set(inventory)
    hosts = hosts_within(inventory, limits)
    if not hosts:
        why = "lists none" if Path(target).exists() else "is neither a file nor a host that resolves"
        raise GpunodeError(f"no host matched: {target} {why}")
    pool = Pool(config.PARALLEL)  # Before pyinfra gives it a default.
    try:
        state.init(inventory, config)
    except PyinfraError as error:
        raise GpunodeError(f"{target} cannot be loaded: {error}") from None
    settings = {host: _settings_of(host) for host in hosts}
    with interrupts.raised_here(), contextlib.ExitStack() as closing:
        closing.callback(client.close_jumps)
        yield closing.enter_context(contextlib.closing(Fleet(settings, pool)))
