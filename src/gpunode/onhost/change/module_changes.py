"""The journal's record of the kernel modules that a run loads, and the way back."""

import contextlib
import os
from typing import Any, Dict, List

from ..failure import Failure
from ..gpu import kernel_modules
from ..journal import journal
from ..journal.history import Entry, Run
from ..system.commands import run
from ..system.tree import Tree
from . import device_changes

LOAD_SECONDS = 120


def _instance(tree: Tree, name: str) -> int:
    """Tells one loading from the next. 0 while the module is not loaded."""
    try:
        return os.stat(tree.locate("/sys/module/" + name)).st_ino
    except OSError:
        return 0


def entries(tree: Tree, names: List[str], card_owners: Dict[str, str]) -> List[Entry]:
    """Raises `Failure` if a card has changed hands since the plan."""
    if not names or not tree.live:
        return []
    if kernel_modules.card_owners(tree, list(card_owners)) != card_owners:
        raise Failure("a GPU has changed its kernel driver since the plan was made; run again")
    return [
        {"name": name, "boot": journal.boot_id(tree), "instance": 0}
        for name in names
        if not _instance(tree, name)
    ]


def load(tree: Tree, entry: Entry) -> None:
    outcome = run(["modprobe", entry["name"].replace("_", "-")], LOAD_SECONDS)
    entry["instance"] = _instance(tree, entry["name"])
    if outcome.status != 0 or not entry["instance"]:
        words = "it is still not loaded" if outcome.status == 0 else outcome.last_words()
        raise Failure("modprobe {}: {}".format(entry["name"], words))


def _still_ours(tree: Tree, changes: List[Entry]) -> List[str]:
    """Last loaded first. A run that was killed may not have noted the instance."""
    return [
        one["name"]
        for one in reversed(changes)
        if tree.live and one["boot"] == journal.boot_id(tree) and _instance(tree, one["name"])
        if one["instance"] in (0, _instance(tree, one["name"]))
    ]


def _container_has_gpus(tree: Tree) -> bool:
    """One that has the nodes counts on the driver, even while it has none of them open."""
    proc, own = tree.locate("/proc"), os.stat(tree.locate("/dev")).st_dev
    for pid in filter(str.isdigit, os.listdir(proc)):
        with contextlib.suppress(OSError):
            if os.lstat("{}/{}/root/dev/nvidiactl".format(proc, pid)).st_dev != own:
                return True
    return False


def undoable(tree: Tree, changes: List[Entry]) -> List[str]:
    """All of those that are still ours, or none while anything uses one of them."""
    names = _still_ours(tree, changes)
    for name, module in kernel_modules.loaded(tree).items() if names else []:
        is_starting = tree.text_or_empty("/sys/module/{}/initstate".format(name)).startswith("coming")
        if name in names and (module["users"] or is_starting or set(module["holders"]) - set(names)):
            return []
    return [] if names and _container_has_gpus(tree) else names


def kept(tree: Tree, changes: List[Entry]) -> List[str]:
    names = [] if undoable(tree, changes) else _still_ours(tree, changes)
    return ["The module {} is in use, so it stays loaded, with its nodes.".format(name) for name in names]


def undoable_devices(tree: Tree, record: Run) -> List[Dict[str, Any]]:
    """The nodes that came with a module stay for as long as it does."""
    leaving = undoable(tree, record["modules"])
    return [
        one
        for one in device_changes.undoable(tree, record["devices"])
        if "module" not in one or one["module"] in leaving or not _instance(tree, one["module"])
    ]


def unload(tree: Tree, changes: List[Entry]) -> None:
    """With rmmod, which takes no other module along and which the kernel refuses for one in use."""
    for name in undoable(tree, changes):
        outcome = run(["rmmod", name], LOAD_SECONDS)
        if outcome.status != 0 and name in undoable(tree, changes):
            raise Failure("rmmod {}: {}".format(name, outcome.last_words()))
