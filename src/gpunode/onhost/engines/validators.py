"""Asks an engine's own program whether it accepts its configuration. It starts no daemon."""

import os
import re
from typing import List

from ..system.commands import run
from ..system.tree import Tree
from ..system.unit_files import command_of

AS_UNIT = "{unit}"  # With a unit's name after it, this stands for that unit's command line.
DOCKERS_FLAG = "--validate"  # It tells dockerd's check from the others, whatever the program is named.


def config_error(tree: Tree, command: List[str]) -> str:
    """Run a validation command and return its error, or "" if it accepts the configuration."""
    environment = None
    if command[0] == AS_UNIT:
        argv, environment = command_of(tree, command[1])
        command = argv + command[2:]
    outcome = run(command, environment=environment)
    error = "" if outcome.status == 0 else outcome.stderr_tail()
    # dockerd quotes both values of an option that is given twice, and those may be secret.
    return re.sub(r"(?s): \(from flag: .*", "", error) if DOCKERS_FLAG in command else error


def of_docker(tree: Tree, unit: str) -> str:
    """Return dockerd's error about its configuration. Empty if it has none, or cannot be asked."""
    if os.path.basename("".join(command_of(tree, unit)[0][:1])) != "dockerd":
        return ""
    error = config_error(tree, [AS_UNIT, unit, DOCKERS_FLAG])
    return error if "unable to configure the Docker daemon" in error else ""  # Docker 20 lacks the flag.
