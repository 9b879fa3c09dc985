"""From a TARGET and its `--limit` to pyinfra's hosts."""

import fnmatch
import os
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyinfra.api import Host, Inventory
from pyinfra.api.exceptions import NoGroupError
from pyinfra_cli.inventory import make_inventory, make_inventory_from_files
from pyinfra_cli.util import exec_file, try_import_module_attribute

from gpunode.errors import GpunodeError
from gpunode.fleet.inventory.ansible_target import ansible_inventory
from gpunode.transport.ssh.options import options_of, proxy_of


def _describe(error: BaseException) -> str:
    cause = getattr(error, "exception", error)
    frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if frame.name == "<module>"]
    return f"{frames[-1].filename}:{frames[-1].lineno}: {cause}" if frames else str(cause)


def _is_an_ssh_alias(target: str) -> bool:
    if not re.fullmatch(r"\w[\w.-]*", target) or Path(target).exists():
        return False
    options = options_of(target)
    is_routed = proxy_of(options) or options["hostname"] != target.lower()
    return bool(is_routed) and try_import_module_attribute(target, raise_for_none=False) is None


def load_inventory(target: str, limits: Sequence[str], data: dict[str, Any]) -> Inventory:
    if target.endswith(".py") and not Path(target).exists():
        raise GpunodeError(f"there is no inventory file {target}")
    try:
        if Path("config.py").exists():
            exec_file("config.py")
        if (from_ansible := ansible_inventory(target, limits, data)) is not None:
            return from_ansible
        # pyinfra takes a lone name only if it resolves here, and one behind a jump host need not.
        make = make_inventory_from_files if _is_an_ssh_alias(target) else make_inventory
        inventory: Inventory = make(target, cwd=os.getcwd(), override_data=data)
    except Exception as error:  # An inventory is a program, and can fail in any way.
        raise GpunodeError(f"{target} cannot be loaded: {_describe(error)}") from None
    return inventory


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
