"""Finds changes to a running service's unit that the times of the unit's own files do not show."""

import os
import re
from typing import Dict, List, Tuple

from ..journal import change_times
from ..system import processes
from ..system.commands import run
from ..system.tree import Tree
from ..system.unit_files import command_in, named_in

SET_BY_SYSTEMD = re.compile(
    r"PATH|LANG(UAGE)?|LC_\w+|USER|LOGNAME|HOME|SHELL|TERM|PIDFILE|INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET"
    r"|(LISTEN|WATCHDOG|SYSTEMD|MEMORY|FDSTORE|MAIN|TRIGGER|DEBUG)\w*|\w+_DIRECTORY"
)
# The system's own programs, and files that change as it runs.
NOT_SETTINGS = re.compile(r"/(?:usr/)?s?bin/|/(?:dev|proc|run|sys|tmp|var)/")


def _paths(state: Dict[str, str]) -> List[str]:
    return [state.get("FragmentPath", ""), *state.get("DropInPaths", "").split()]


def files_of_steps(
    tree: Tree, written: change_times.Written, unit: str, state: Dict[str, str]
) -> Tuple[List[str], List[str]]:
    """Return the files that the unit needs and lacks, and the changed ones that its first steps name."""
    required, named = named_in(tree, unit, _paths(state))
    pid = int(state.get("MainPID", 0))
    settings = [path for path in named if os.path.isfile(path) and not NOT_SETTINGS.match(path)]
    return (
        [path for path in required if not os.path.exists(path)],
        [path for path in settings if pid and change_times.is_newer(tree, written, path, pid)],
    )


def next_command(tree: Tree, unit: str, state: Dict[str, str]) -> Tuple[List[str], Dict[str, str]]:
    """Return the command line and variables from the files that systemd has loaded for the unit."""
    argv, environment, _ = command_in(tree, unit, _paths(state))
    return [word.lstrip("-+!:") for word in argv[:1]] + argv[1:], environment


def lost(tree: Tree, unit: str, state: Dict[str, str]) -> List[str]:
    """Return the names of the settings that differ. Empty if a wrapper or a new title hides the command."""
    pid = int(state.get("MainPID", 0))
    argv = next_command(tree, unit, state)[0]
    running = processes.read_proc(pid, "cmdline").split("\0")[:-1]
    is_same_program = running and running[:1] == argv[:1]
    if not is_same_program or not _files_came_or_went(tree, change_times.started_at(pid)):
        return []
    return ([] if running == argv else ["ExecStart"]) + lost_variables(tree, unit, state)


def lost_variables(tree: Tree, unit: str, state: Dict[str, str]) -> List[str]:
    """Return the names of the variables that the running service has and its unit does not set."""
    pid, environment = int(state.get("MainPID", 0)), next_command(tree, unit, state)[1]
    of_all = [line.partition("=")[0] for line in run(["systemctl", "show-environment"]).output.splitlines()]
    names = sorted(set(processes.environment_of(pid)) - {*environment, *of_all})
    return [name for name in names if not SET_BY_SYSTEMD.fullmatch(name)]


def _files_came_or_went(tree: Tree, started: float) -> bool:
    """Return whether a unit file was added or removed since. If not, a difference is only our misreading."""
    statuses = map(tree.status, (*change_times.ENVIRONMENT_DIRECTORIES, "/run/systemd/system"))
    return any(status and status.st_mtime > started for status in statuses)
