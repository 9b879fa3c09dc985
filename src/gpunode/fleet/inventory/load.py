"""The loading of a TARGET and its `--limit` as pyinfra's hosts."""

import fnmatch
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyinfra.api import Host, Inventory
from pyinfra.api.exceptions import NoGroupError

from gpunode.errors import GpunodeError
from gpunode.fleet.inventory.ansible_target import ansible_inventory
from gpunode.fleet.plugin import internals
from gpunode.transport.ssh import config


def _describe(error: BaseException) -> str:
    cause = getattr(error, "exception", error)
    frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if frame.name == "<module>"]
    return f"{frames[-1].filename}:{frames[-1].lineno}: {cause}" if frames else str(cause)


def _is_an_ssh_alias(target: str) -> bool:
    if not re.fullmatch(r"\w[\w.-]*", target) or Path(target).exists():
        return False
    options = config.resolve(target, None, ())
    return bool(options.keys() & {"proxycommand", "proxyjump"}) or options["hostname"] != target.lower()


def load_inventory(target: str | list[str], limits: Sequence[str], data: dict[str, Any]) -> Inventory:
    if isinstance(target, list):
        return Inventory((target, {}), override_data=data)
    if target.endswith(".py") and not Path(target).exists():
        raise GpunodeError(f"there is no inventory file {target}")
    try:
        if Path("config.py").exists():
            internals.run_config_file("config.py")
        if (from_ansible := ansible_inventory(target, limits, data)) is not None:
            return from_ansible
        # pyinfra takes a lone name only if it resolves here, which a host behind a jump host may not.
        return internals.make_inventory(target, data, _is_an_ssh_alias(target))
    except Exception as error:  # An inventory is a program, and can fail in any way.
        raise GpunodeError(f"{target} cannot be loaded: {_describe(error)}") from None


def hosts_within(inventory: Inventory, patterns: Sequence[str]) -> list[Host]:
    chosen: set[Host] = set()
    for pattern in patterns:
        try:
            matches = inventory.get_group(pattern)
        except NoGroupError:
            matches = [host for host in inventory if fnmatch.fnmatch(host.name, pattern)]
        if not matches:
            raise GpunodeError(f"no host matches --limit {pattern}")
        chosen.update(matches)
    return [host for host in inventory if host in chosen or not patterns]
