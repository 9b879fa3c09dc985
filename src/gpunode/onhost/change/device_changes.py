"""The journal's record of what a run does in /dev, and the way back."""

import os
import re
from typing import Any, Dict, List

from ..gpu import device_nodes
from ..journal import journal
from ..journal.history import Entry
from ..system import durable, states
from ..system.tree import Tree


def steps(order: Dict[str, Any]) -> List[Dict[str, Any]]:
    """From a new survey: the driver may have restarted, with other numbers, since the plan was made."""
    if not order:
        return []
    found = device_nodes.steps(device_nodes.survey(order["root"]), order["use_links"], char_links=True)
    return [step for step in found if step["path"] in order["paths"]]


def entry(tree: Tree, step: Dict[str, Any]) -> Entry:
    after = states.ABSENT
    if step["action"] == "link":
        after = states.LINK + step["target"]
    elif step["action"] == "node":
        after = states.of_node(step["major"], step["minor"])
    return {
        "path": step["path"],
        "before": states.at(tree, step["path"]),
        "after": [after],
        "edited_between": False,
        "boot": journal.boot_id(tree),
    }


def undoable(tree: Tree, entries: List[Entry]) -> List[Entry]:
    """Those that are still as the run left them. A node with stale numbers is not worth bringing back."""

    def is_ours(entry: Entry) -> bool:
        now = states.at(tree, entry["path"])
        # After a reboot, the driver or udev may be what made a node, or a link in /dev/char.
        only_we_make = now.startswith(states.LINK) and not entry["path"].startswith("/dev/char/")
        is_as_left = now in entry["after"] and now != entry["before"]
        return is_as_left and (only_we_make or entry["boot"] == journal.boot_id(tree))

    return [
        one for one in entries if tree.live and not one["before"].startswith(states.NODE) and is_ours(one)
    ]


def clear_scratch(tree: Tree, entry: Entry) -> None:
    """What `device_nodes` staged in a process that has died."""
    for path in tree.glob(os.path.join(os.path.dirname(entry["path"]), ".gpunode-*")):
        owner = re.fullmatch(r"\.gpunode-(\d+)", os.path.basename(path))
        if owner and not os.path.exists("/proc/" + owner.group(1)):
            durable.remove(path)


def undo(entry: Entry) -> None:
    device_nodes.run({"action": "remove", "path": entry["path"]})
    target = states.link_target(entry["before"])
    if target:
        device_nodes.run({"action": "link", "path": entry["path"], "target": target})
