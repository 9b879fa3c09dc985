"""Asks an engine's own program whether it accepts its configuration. It starts no daemon."""

import os
import re
from typing import List

from . import units
from .commands import run
from .tree import Tree

AS_UNIT = "{unit}"  # With a unit's name after it, this stands for that unit's command line.


def objection(tree: Tree, command: List[str]) -> str:
    """Empty if it has none."""
    environment = None
    if command[0] == AS_UNIT:
        argv, environment = units.command_of(tree, command[1])
        command = argv + command[2:]
    outcome = run(command, environment=environment)
    # dockerd quotes both values of an option that is given twice, and those may be secret.
    return "" if outcome.status == 0 else re.sub(r"(?s): \(from flag: .*", "", outcome.last_words())


def of_docker(tree: Tree, unit: str) -> str:
    """Also empty if it cannot be asked."""
    if os.path.basename("".join(units.command_of(tree, unit)[0][:1])) != "dockerd":
        return ""
    words = objection(tree, [AS_UNIT, unit, "--validate"])
    return words if "unable to configure the Docker daemon" in words else ""  # Docker 20 lacks the flag.
