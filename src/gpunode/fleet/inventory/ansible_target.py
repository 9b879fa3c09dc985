"""An Ansible inventory as the TARGET."""

import ast
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyinfra.api import Inventory

from gpunode.fleet.inventory.ansible.listing import is_program
from gpunode.fleet.inventory.ansible.read import read_inventory


def ansible_inventory(target: str, limits: Sequence[str], data: dict[str, Any]) -> Inventory | None:
    """Return the inventory of an Ansible TARGET, or None if the TARGET is pyinfra's."""
    if not target or not _is_ansibles(Path(target)):
        return None
    groups = read_inventory(target, limits, data)
    # The limits are applied already, and by Ansible's names: a local host has been renamed since.
    groups = dict.fromkeys(limits, groups["all"]) | groups
    inventory = Inventory(([], {}), override_data=data)
    # Not as keywords, since a group may have the name of a parameter.
    inventory.make_hosts_and_groups(groups["all"], {name: (hosts, {}) for name, hosts in groups.items()})
    return inventory


def _is_ansibles(path: Path) -> bool:
    if path.suffix == ".py" or not os.path.isfile(path):  # Path.is_file raises on a long list of hosts.
        return os.path.isdir(path)
    # pyinfra takes a file of any name.
    return path.suffix == ".toml" or is_program(path) or not _is_python(path)


def _is_python(file: Path) -> bool:
    """Return whether a file is Python that assigns something. A bare list of hosts parses as Python too."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A warning would quote a line of the file.
            return any(isinstance(statement, ast.Assign) for statement in ast.parse(file.read_bytes()).body)
    except (SyntaxError, ValueError):
        return False
