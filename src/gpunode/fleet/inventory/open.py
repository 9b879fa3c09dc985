"""Sets pyinfra up for the hosts that a command is about."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pyinfra import logger
from pyinfra.api import Config, State
from pyinfra.api.exceptions import PyinfraError
from pyinfra.context import ctx_config, ctx_inventory, ctx_state

from gpunode.errors import GpunodeError, SettingsError
from gpunode.fleet.inventory.load import hosts_within, load_inventory
from gpunode.fleet.live_target import LiveTarget, settings_of
from gpunode.fleet.plugin import internals
from gpunode.fleet.pool import Pool
from gpunode.transport.ssh.login import Login


@contextlib.contextmanager
def live_targets(
    target: str | list[str], limits: Sequence[str], data: dict[str, Any]
) -> Iterator[tuple[dict[str, LiveTarget], Pool]]:
    """Yield the hosts of a TARGET or a list by name, with their pool, and disconnect them afterwards."""
    logger.setLevel(logging.ERROR)
    internals.patch_pyinfra()
    state, config = State(), Config()
    state.cwd = os.getcwd()
    ctx_state.set(state)
    ctx_config.set(config)
    inventory = load_inventory(target, limits, data)
    ctx_inventory.set(inventory)
    hosts = hosts_within(inventory, limits)
    if not hosts and isinstance(target, str):
        why = "lists no hosts" if Path(target).exists() else "is neither a file nor a host that resolves"
        why = "selects no Node" if target.startswith("@kubernetes/") else why
        raise GpunodeError(f"no host matched: {target} {why}")
    pool = Pool(config.PARALLEL)  # Before pyinfra gives it a default.
    Login.most_idle = pool.slots  # A small fleet is spared a second login, and a large one the memory.
    try:
        state.init(inventory, config)
    except PyinfraError as error:
        raise GpunodeError(f"{target} cannot be loaded: {error}") from None
    targets = {}
    for host in hosts:
        try:
            targets[host.name] = LiveTarget(host, settings_of(host))
        except SettingsError as error:
            raise SettingsError(f"{host.name}: {error}") from None
    try:
        yield targets, pool
    finally:
        pool.map(lambda host, _: host.disconnect(), [host for host in hosts if host.connected])
