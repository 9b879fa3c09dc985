"""What has changed about a running service's unit, where the dates of the unit's own files do not show it."""

import contextlib
import os
import re
from typing import Dict, List, Tuple

from ..journal import change_times
from ..system import processes
from ..system.commands import run
from ..system.tree import Tree
from ..system.unit_files import command_in, named_in

# systemd sets these itself.
OF_SYSTEMD = re.compile(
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
    """The files that the unit needs and lacks, and the changed ones that its first steps name."""
    required, named = named_in(tree, unit, _paths(state))
    pid = int(state.get("MainPID", 0))
    settings = [path for path in named if os.path.isfile(path) and not NOT_SETTINGS.match(path)]
    return (
        [path for path in required if not os.path.exists(path)],
        [path for path in settings if pid and change_times.is_newer(tree, written, path, pid)],
    )


def next_command(tree: Tree, unit: str, state: Dict[str, str]) -> Tuple[List[str], Dict[str, str]]:
    """The command line and variables from the files that systemd has loaded for the unit."""
    argv, environment, _ = command_in(tree, unit, _paths(state))
    return [word.lstrip("-+!:") for word in argv[:1]] + argv[1:], environment


def lost(tree: Tree, unit: str, state: Dict[str, str]) -> List[str]:
    """The unit's settings that differ, by name. Empty where a wrapper or a new title hides the command."""
    pid = int(state.get("MainPID", 0))
    argv = next_command(tree, unit, state)[0]
    running = processes.read_proc(pid, "cmdline").split("\0")[:-1]
    if (
        not running
        or running[:1] != argv[:1]
        or not _has_a_name_gone_since(tree, change_times.started_at(pid))
    ):
        return []
    return ["ExecStart"] * (running != argv) + lost_variables(tree, unit, state)


def lost_variables(tree: Tree, unit: str, state: Dict[str, str]) -> List[str]:
    """The names of those that the running service has and its unit does not give."""
    pid, environment = int(state.get("MainPID", 0)), next_command(tree, unit, state)[1]
    of_all = [line.partition("=")[0] for line in run(["systemctl", "show-environment"]).output.splitlines()]
    names = sorted(set(processes.environment_of(pid)) - {*environment, *of_all})
    return [name for name in names if not OF_SYSTEMD.fullmatch(name)]


def _has_a_name_gone_since(tree: Tree, started: float) -> bool:
    """Or come. Without that, a difference would only show that the unit's files were misread."""
    for directory in (*change_times.ENVIRONMENT_DIRECTORIES, "/run/systemd/system"):
        with contextlib.suppress(OSError):
            if os.stat(tree.locate(directory)).st_mtime > started:
                return True
    return False
