"""What undoing the last run, or all of them, would do to the host as it is now."""

import os
import time
from typing import Any, Dict, List, Optional

from ..engines import services
from ..failure import Failure
from ..journal import history, journal
from ..journal.history import Entry, Run
from ..journal.swap import Swap
from ..redact.lines import is_lines
from ..redact.masking import mask
from ..system import states
from ..system.tree import Tree
from . import module_changes, setting_changes


def _is_astray(tree: Tree, entry: Entry) -> bool:
    return tree.resolve(entry["named"]) != tree.resolve(entry["path"])


def with_boot(tree: Tree, entry: Entry) -> Entry:
    """A change under /run ends with the boot."""
    return dict(entry, boot=journal.boot_id(tree)) if entry["path"].startswith("/run/") else entry


def _has_lapsed(tree: Tree, entry: Entry) -> bool:
    """What a later boot or the refresh service has written is not ours to undo, even if it reads the same."""
    if "boot" in entry and entry["boot"] != journal.boot_id(tree):
        return True
    return entry["path"].startswith("/run/cdi/") and states.at(tree, entry["path"]) not in entry["after"]


def _is_back(tree: Tree, entry: Entry) -> bool:
    """A file also counts by what its name leads to, since links may have come or gone."""
    if _has_lapsed(tree, entry):
        return True
    paths = [entry["path"]]
    if entry["before"].startswith(states.CONTENT) or _is_astray(tree, entry):
        paths.append(tree.resolve(entry["named"]))
    return any(states.at(tree, path) == entry["before"] for path in paths)


def _conflict(tree: Tree, entry: Entry) -> Optional[str]:
    now, named = states.at(tree, entry["path"]), entry["named"]
    if _is_back(tree, entry):
        return None
    is_astray = _is_astray(tree, entry)
    if now in entry["after"] and not entry["edited_between"] and not is_astray:
        return None
    is_earlier = now in entry["after"] and not is_astray
    when = "between two of gpunode's changes" if is_earlier else "after gpunode's change"
    if is_astray:
        when += ", and no longer leads to " + entry["path"]
    backup = journal.backup_path(entry)
    # A copy would go through a repointed link, onto some other file.
    place = entry["path"] if is_astray and states.link_target(states.at(tree, named)) else "it"
    way_out = "copy {} over {}".format(backup, place) if backup else "remove " + place
    if states.link_target(entry["before"]):
        way_out = "make it a link to {}".format(states.link_target(entry["before"]))
    return "{} was changed by someone else {}. To give that up, {}.".format(named, when, way_out)


def _masked(path: str, content: Optional[bytes], is_new: bool = False) -> Optional[str]:
    """A unit or a script that gpunode made holds nothing of the user's. An engine's file may hold a copy."""
    text = None if content is None else content.decode("latin-1")
    return text if text is None or (is_new and is_lines(path, text)) else mask(path, text)[0]


def _file(tree: Tree, entry: Entry) -> Dict[str, Any]:
    named, now = entry["named"], states.at(tree, entry["path"])
    file = {"path": named, "differs": not _is_back(tree, entry), "conflict": _conflict(tree, entry)}
    if file["conflict"] or not file["differs"]:
        return file
    try:
        then = journal.read_backup(tree, entry)
    except Failure as error:
        way_out = "Put that backup or the old file back, or move {} aside to forget every run"
        return dict(file, conflict="{}. {}.".format(error, way_out.format(journal.DIRECTORY)))
    return dict(
        file,
        now=_masked(
            named,
            tree.read(entry["path"]) if now.startswith(states.CONTENT) else None,
            is_new=entry["before"] == states.ABSENT,
        ),
        then=_masked(named, then),
        then_link=states.link_target(entry["before"]),
    )


def preview(tree: Tree, runs: List[Run], everything: bool) -> Optional[Dict[str, Any]]:
    """None if there is nothing to undo."""
    chosen = history.to_revert(runs, everything)
    if not chosen:
        return None
    run = history.joined(chosen)
    return {
        "runs": [
            {
                "number": one["number"],
                "started": one["started"],
                "batch": one.get("batch", ""),
                "is_revert": bool(one["reverts"]),
                "merged": one.get("merged", 1),
            }
            for one in chosen
        ],
        "earlier": [one["batch"] for one in runs if one not in chosen and one.get("batch")],
        "clock": time.time(),
        "files": [_file(tree, entry) for entry in run["files"]],
        "devices": {
            entry["path"]: states.link_target(entry["before"])
            for entry in module_changes.undoable_devices(tree, run)
        },
        "settings": {
            entry["path"]: [setting_changes.value_at(tree, entry["path"]), entry["before"]]
            for entry in setting_changes.undoable(tree, run["settings"])
        },
        "unloads": module_changes.undoable(tree, run["modules"]),
        "kept": setting_changes.kept(tree, run["settings"]) + module_changes.kept(tree, run["modules"]),
        "restarts": {order["unit"]: order["invocation"] for order in run["restarts"]},
        "stops": [unit for unit in run["starts"] if tree.live and services.is_active(unit)],
        "starts": [unit for unit in run["stops"] if tree.live and not services.is_active(unit)],
    }


def swaps(tree: Tree, run: Run, planned: List[str]) -> List[Swap]:
    """`run` is all that is reverted, joined; `planned` are the files that the plan showed."""
    conflicts = [text for text in (_conflict(tree, entry) for entry in run["files"]) if text]
    if conflicts:
        raise Failure(" ".join(conflicts))
    entries = [entry for entry in run["files"] if not _is_back(tree, entry)]
    if sorted(entry["named"] for entry in entries) != sorted(planned):
        raise Failure("the files to put back have changed since the plan was made; run again")
    # Links first, so that none is left pointing at a file that has gone.
    entries.sort(key=lambda entry: not os.path.islink(tree.locate(entry["path"], follow=False)))
    return [Swap.restoring(tree, entry, journal.read_backup(tree, entry)) for entry in entries]
