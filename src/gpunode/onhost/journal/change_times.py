"""When someone other than gpunode last changed a file: a service that started earlier has not loaded that.

The journal's `written` holds, for each path that gpunode has touched, the states that it found and made,
the time of the last change before them, and `until` when gpunode was at work on it.
"""

import contextlib
import glob
import os
import re
import stat
import time
from typing import Any, Dict, List, Optional

from ..system import states
from ..system.processes import CLOCK_BOOTTIME, stat_of
from ..system.tree import Tree
from .swap import KEPT, STAGED, Swap

Written = Dict[str, Dict[str, Any]]

# Only in these does a name that went suggest an engine's file. In /etc or /run, names go all the time.
ENGINE_DIRECTORY = re.compile(r"/(containerd|containers|crio|docker|k0s|k3s|rke2|microk8s)\b")
ENVIRONMENT_DIRECTORIES = ("/etc/default", "/etc/sysconfig", "/etc/systemd/system")
# Nobody swaps these on a running host, so a new ctime there comes from a chmod or a relabelling.
SYSTEM_DIRECTORY = re.compile(
    r"/(etc|opt|srv|var(/lib)?)|/etc/(default|sysconfig)|(/etc|(/usr)?/lib)/systemd(/system)?"
    r"|/usr(/local)?|(/usr(/local)?)?/(s?bin|lib)"
)
SAME_MOMENT = 0.5  # Seconds between making a file and finishing its content.


def _names_in(tree: Tree, written: Written, directory: str) -> str:
    try:
        names = sorted(os.listdir(tree.locate(directory)))
    except OSError:
        names = []
    theirs = [
        name
        for name in names
        if os.path.join(directory, name) not in written and not name.endswith((STAGED, KEPT))
    ]
    return states.of_content(os.fsencode("/".join(theirs)))


def _change_time(tree: Tree, written: Written, path: str) -> Optional[float]:
    try:
        status = os.lstat(tree.locate(path, follow=False))
    except OSError:
        return None
    is_directory = stat.S_ISDIR(status.st_mode)
    if path in written:
        state = _names_in(tree, written, path) if is_directory else states.at(tree, path)
        # Someone may put the same bytes back later, after a start on others.
        is_in_time = is_directory or status.st_ctime <= written[path].get("until", status.st_ctime)
        if state in written[path]["states"] and is_in_time:
            return float(written[path]["changed"])
    # Not a file's mtime: packages, `mv` and `rsync` bring an old one along.
    return status.st_mtime if is_directory else status.st_ctime


def changed_at(tree: Tree, written: Written, path: str) -> Optional[float]:
    """Return the time of others' last change, or None if absent. A directory changes with its names."""
    try:
        names = {states.unfollowed(tree, path), tree.resolve(path)}
    except OSError:
        return None
    times = (_change_time(tree, written, name) for name in names)
    return max((when for when in times if when is not None), default=None)


def started_at(pid: int) -> float:
    """Return a process's start by the wall clock, rounded up to the next tick. Now, if it has ended."""
    ticks = stat_of(pid)[19:20]
    age = time.clock_gettime(CLOCK_BOOTTIME) - (int(ticks[0]) + 1) / os.sysconf("SC_CLK_TCK") if ticks else 0
    return time.time() - age


def replaced_at(tree: Tree, written: Written, path: str) -> Optional[float]:
    """Return when someone last deleted the path, or changed a link or renamed a directory on the way to it.

    The file's own time shows none of these.
    """
    try:
        trail = tree.trail(path)
    except OSError:
        return None
    times = []
    for name in trail:
        located = tree.locate(name, follow=False)
        if os.path.islink(located):
            times.append(_change_time(tree, written, name))
        elif os.path.isdir(located):
            times.append(_renamed_at(tree, written, name))
        elif not os.path.exists(located):
            times.append(_deleted_at(tree, written, name, is_the_file=name == trail[-1]))
            break
    return max(filter(None, times), default=None)


def is_newer(tree: Tree, written: Written, path: str, pid: int) -> bool:
    """Return whether someone changed, replaced or deleted the file after that process started."""
    return any((when(tree, written, path) or 0) > started_at(pid) for when in (changed_at, replaced_at))


def _renamed_at(tree: Tree, written: Written, directory: str) -> Optional[float]:
    """Return when a directory was renamed. That changes its ctime and its parent's mtime, not its mtime."""
    located = tree.locate(directory)
    status = os.stat(located)
    if os.path.ismount(located) or SYSTEM_DIRECTORY.fullmatch(directory):
        return None
    times = [status.st_ctime] if status.st_ctime > status.st_mtime else []
    # A file that came later has wiped that sign out, but the directory that made way may still bear it.
    for sibling in map(os.lstat, glob.glob(glob.escape(located) + "[._~-]*")):
        if stat.S_ISDIR(sibling.st_mode) and sibling.st_mtime < sibling.st_ctime <= status.st_ctime:
            times.append(sibling.st_ctime)
    return min(max(times, default=0), _change_time(tree, written, os.path.dirname(directory)) or 0)


def _deleted_at(tree: Tree, written: Written, path: str, is_the_file: bool) -> Optional[float]:
    """Return the last change of the path's directory, unless a file that came then accounts for it."""
    directory = os.path.dirname(path)
    is_shared = not ENGINE_DIRECTORY.search(directory)
    if path in written or (is_shared and not (is_the_file and directory in ENVIRONMENT_DIRECTORIES)):
        return None
    changed = _change_time(tree, written, directory) or 0
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(tree.locate(directory))):
            status = entry.stat(follow_symlinks=False)
            # A file with an old mtime was moved here: by a package, or by someone who set `path` aside.
            is_set_aside = not is_shared or entry.name.lstrip(".").startswith(os.path.basename(path))
            if abs((status.st_mtime if is_set_aside else status.st_ctime) - changed) < SAME_MOMENT:
                return None
    return changed


def with_swaps(tree: Tree, written: Written, swaps: List[Swap]) -> Written:
    """Return `written` as it must be before these swaps are made."""
    directories = {os.path.dirname(path) for swap in swaps for path in (swap.path, swap.scratch)}
    result = dict(written)
    for swap in swaps:
        known = written.get(swap.path, {}).get("states", [])
        # What an interrupted run found is still ours to go back to.
        ours = [state for state in known if swap.before in known and state not in (swap.before, swap.after)]
        result[swap.path] = {
            "changed": _change_time(tree, written, swap.path) or 0,
            "states": [*ours[-8:], swap.before, swap.after],
        }
    for directory in directories:
        result[directory] = {"changed": _change_time(tree, written, directory) or 0}
    for directory in directories:
        result[directory]["states"] = [_names_in(tree, result, directory)]
    return result


def at_rest(written: Written, paths: List[str]) -> Written:
    """Return `written` once the work on these paths, and on any that has no end yet, is over."""
    return {
        path: entry if "until" in entry and path not in paths else dict(entry, until=time.time())
        for path, entry in written.items()
    }
