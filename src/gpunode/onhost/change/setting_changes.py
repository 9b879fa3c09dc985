"""The journal's record of what a run does to sysctls and SELinux booleans, and the way back."""

import os
from typing import Any, Dict, List

from ..failure import Failure
from ..journal.history import Entry
from ..system import selinux
from ..system.commands import run
from ..system.tree import Tree

POLICY_SECONDS = 300  # setsebool -P may compile the whole policy.


def value_at(tree: Tree, path: str) -> str:
    """Empty if it cannot be read. A boolean's file goes on with its pending value."""
    return "".join(tree.text_or_empty(path).split()[:1])


def entries(tree: Tree, orders: List[Dict[str, Any]]) -> List[Entry]:
    """Raises `Failure` unless each value is still the one that the plan saw."""
    if not tree.live:
        return []
    for order in orders:
        if value_at(tree, order["path"]) != order["seen"]:
            raise Failure("{} has changed since the plan was made; run again".format(order["path"]))
    return [
        {"path": order["path"], "before": order["seen"], "after": [order["value"]], "edited_between": False}
        for order in orders
    ]


def put(tree: Tree, path: str, value: str) -> None:
    if path.startswith(selinux.BOOLEANS):
        outcome = run(["setsebool", "-P", os.path.basename(path), value], POLICY_SECONDS)
        if outcome.status != 0:
            raise Failure("setsebool {}: {}".format(os.path.basename(path), outcome.last_words()))
    else:
        try:
            with open(tree.locate(path), "w") as file:
                file.write(value + "\n")
        except OSError as error:
            raise Failure("{} cannot be set to {}: {}".format(path, value, error.strerror)) from error
    if value_at(tree, path) != value:
        raise Failure("{} did not take the value {}".format(path, value))


def undoable(tree: Tree, changes: List[Entry]) -> List[Entry]:
    """Those that are as the run left them. A reboot makes no difference, since each was made to last."""
    return [
        one
        for one in changes
        if tree.live and value_at(tree, one["path"]) in set(one["after"]) - {one["before"]}
    ]


def kept(tree: Tree, changes: List[Entry]) -> List[str]:
    """A sentence for each that an undoing leaves at another value than the old one."""
    if not tree.live:
        words = "SELinux's {0} stays set; on the booted host, run `setsebool -P {0} {1}`."
        return [
            words.format(os.path.basename(one["path"]), one["before"])
            for one in changes
            if one["path"].startswith(selinux.BOOLEANS)
        ]
    values = [(one, value_at(tree, one["path"])) for one in changes]
    return [
        "Someone else has set {} to {}; it stays so.".format(one["path"], value)
        for one, value in values
        if value not in ("", one["before"], *one["after"])
    ]
