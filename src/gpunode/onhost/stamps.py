"""When someone other than gpunode last changed a file: a service that started earlier has not loaded that.

The journal's `written` holds, for each path that gpunode has touched, the states that it found and made,
and the time of the last change before them.
"""

import os
import stat
from typing import Any, Dict, List, Optional

from . import states
from .swap import KEPT, STAGED, Swap
from .tree import Tree

Written = Dict[str, Dict[str, Any]]


def _names_in(tree: Tree, written: Written, folder: str) -> str:
    try:
        names = sorted(os.listdir(tree.locate(folder)))
    except OSError:
        names = []
    theirs = [
        name
        for name in names
        if os.path.join(folder, name) not in written and not name.endswith((STAGED, KEPT))
    ]
    return states.of_content(os.fsencode("/".join(theirs)))


def _one(tree: Tree, written: Written, path: str) -> Optional[float]:
    try:
        status = os.lstat(tree.locate(path, follow=False))
    except OSError:
        return None
    is_folder = stat.S_ISDIR(status.st_mode)
    if path in written:
        state = _names_in(tree, written, path) if is_folder else states.at(tree, path)
        if state in written[path]["states"]:
            return float(written[path]["changed"])
    # Not a file's mtime: packages, `mv` and `rsync` bring an old one along.
    return status.st_mtime if is_folder else status.st_ctime


def changed_at(tree: Tree, written: Written, path: str) -> Optional[float]:
    """None if it is absent. For a folder, the time at which a name came or went."""
    try:
        names = {states.unfollowed(tree, path), tree.resolve(path)}
    except OSError:
        return None
    return max(
        (time for time in (_one(tree, written, name) for name in names) if time is not None), default=None
    )


def with_swaps(tree: Tree, written: Written, swaps: List[Swap]) -> Written:
    """`written` as it must be before these swaps are made."""
    folders = {os.path.dirname(path) for swap in swaps for path in (swap.path, swap.scratch)}
    result = dict(written)
    for swap in swaps:
        known = written.get(swap.path, {}).get("states", [])
        # What an interrupted run found is still ours to go back to.
        ours = [state for state in known if swap.before in known and state not in (swap.before, swap.after)]
        result[swap.path] = {
            "changed": _one(tree, written, swap.path) or 0,
            "states": [*ours[-8:], swap.before, swap.after],
        }
    for folder in folders:
        result[folder] = {"changed": _one(tree, written, folder) or 0}
    for folder in folders:
        result[folder]["states"] = [_names_in(tree, result, folder)]
    return result
