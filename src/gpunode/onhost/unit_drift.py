"""What a running service was started with, and its unit no longer gives: a deleted drop-in leaves no date."""

import contextlib
import os
import re
from typing import Dict, List, Tuple

from . import processes, stamps
from .commands import run
from .tree import Tree
from .unit_files import command_in

# systemd sets these itself.
OF_SYSTEMD = re.compile(
    r"PATH|LANG(UAGE)?|LC_\w+|USER|LOGNAME|HOME|SHELL|TERM|PIDFILE|INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET"
    r"|(LISTEN|WATCHDOG|SYSTEMD|MEMORY|FDSTORE|MAIN|TRIGGER|DEBUG)\w*|\w+_DIRECTORY"
)


def next_command(tree: Tree, unit: str, state: Dict[str, str]) -> Tuple[List[str], Dict[str, str]]:
    """The command line and variables from the files that systemd has loaded for the unit."""
    paths = [state.get("FragmentPath", ""), *state.get("DropInPaths", "").split()]
    argv, environment, _ = command_in(tree, unit, paths)
    return [word.lstrip("-+!:") for word in argv[:1]] + argv[1:], environment


def lost(tree: Tree, unit: str, state: Dict[str, str]) -> List[str]:
    """The unit's settings that differ, by name. Empty where a wrapper or a new title hides the command."""
    pid = int(state.get("MainPID", 0))
    argv, environment = next_command(tree, unit, state)
    running = processes.read_proc(pid, "cmdline").split("\0")[:-1]
    if not running or running[:1] != argv[:1] or not _has_a_name_gone_since(tree, stamps.started_at(pid)):
        return []
    of_all = [line.partition("=")[0] for line in run(["systemctl", "show-environment"]).output.splitlines()]
    names = sorted(set(processes.environment_of(pid)) - {*environment, *of_all})
    return ["ExecStart"] * (running != argv) + [name for name in names if not OF_SYSTEMD.fullmatch(name)]


def _has_a_name_gone_since(tree: Tree, started: float) -> bool:
    """Or come. Without that, a difference would only show that the unit's files were misread."""
    for folder in (*stamps.ENVIRONMENT_FOLDERS, "/run/systemd/system"):
        with contextlib.suppress(OSError):
            if os.stat(tree.locate(folder)).st_mtime > started:
                return True
    return False
