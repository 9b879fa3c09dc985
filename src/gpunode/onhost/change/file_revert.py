"""Which files a revert can put back, and which hold someone else's change that it would lose."""

import os
from typing import Any, Dict, List, Optional

from ..encoding import bytes_to_wire
from ..failure import Failure
from ..journal import journal
from ..journal.history import Entry, Run
from ..journal.swap import Swap
from ..redact.lines import is_lines
from ..redact.masking import mask
from ..system import states
from ..system.tree import Tree


def _leads_elsewhere(tree: Tree, entry: Entry) -> bool:
    return tree.resolve(entry["named"]) != tree.resolve(entry["path"])


def _has_lapsed(tree: Tree, entry: Entry) -> bool:
    """Return whether a later boot or the refresh service owns the file now, even if it reads the same."""
    if "boot" in entry and entry["boot"] != journal.boot_id(tree):
        return True
    return entry["path"].startswith("/run/cdi/") and states.at(tree, entry["path"]) not in entry["after"]


def _is_back(tree: Tree, entry: Entry) -> bool:
    """Return whether there is nothing to undo. Links come and go, so the name's target counts too."""
    if _has_lapsed(tree, entry):
        return True
    paths = [entry["path"]]
    if entry["before"].startswith(states.CONTENT) or _leads_elsewhere(tree, entry):
        paths.append(tree.resolve(entry["named"]))
    return any(states.at(tree, path) == entry["before"] for path in paths)


def _conflict(tree: Tree, entry: Entry) -> Optional[str]:
    now, named = states.at(tree, entry["path"]), entry["named"]
    if _is_back(tree, entry):
        return None
    is_repointed = _leads_elsewhere(tree, entry)
    if now in entry["after"] and not entry["edited_between"] and not is_repointed:
        return None
    is_earlier = now in entry["after"] and not is_repointed
    when = "between two of gpunode's changes" if is_earlier else "after gpunode's change"
    if is_repointed:
        when += ", and no longer leads to " + entry["path"]
    backup = journal.backup_path(entry)
    # A copy would go through a repointed link, onto some other file.
    place = entry["path"] if is_repointed and states.link_target(states.at(tree, named)) else named
    remedy = f"copy {backup} over {place}" if backup else "remove " + place
    if states.link_target(entry["before"]):
        remedy = f"make {named} a link to {states.link_target(entry['before'])}"
    return f"{named} was changed by someone else {when}. To discard their change, {remedy}."


def _masked(path: str, content: Optional[bytes], is_new: bool = False) -> Optional[str]:
    """Return the content as it may leave the host.

    A unit or a script that gpunode made holds nothing of the user's. An engine's file may hold a copy.
    """
    text = None if content is None else bytes_to_wire(content)
    return text if text is None or (is_new and is_lines(path, text)) else mask(path, text)[0]


def preview(tree: Tree, entry: Entry) -> Dict[str, Any]:
    """Return what a revert would do to one file."""
    named, now = entry["named"], states.at(tree, entry["path"])
    file = {"path": named, "differs": not _is_back(tree, entry), "conflict": _conflict(tree, entry)}
    if file["conflict"] or not file["differs"]:
        return file
    try:
        then = journal.read_backup(tree, entry)
    except Failure as error:
        aside = f"move {journal.DIRECTORY} aside, after which no earlier run can be reverted"
        return dict(file, conflict=f"{error}. Restore the backup or the original file, or {aside}.")
    content = tree.read(entry["path"]) if now.startswith(states.CONTENT) else None
    is_new = entry["before"] == states.ABSENT and not entry.get("is_unrecorded")
    shown = _masked(named, content, is_new)
    return dict(file, now=shown, then=_masked(named, then), then_link=states.link_target(entry["before"]))


def swaps(tree: Tree, run: Run, planned: List[str]) -> List[Swap]:
    """Return the swaps that undo `run`. Raise `Failure` unless their files are those that were `planned`."""
    conflicts = [text for text in (_conflict(tree, entry) for entry in run["files"]) if text]
    if conflicts:
        raise Failure(" ".join(conflicts))
    entries = [entry for entry in run["files"] if not _is_back(tree, entry)]
    if sorted(entry["named"] for entry in entries) != sorted(planned):
        raise Failure("the files to restore have changed since the plan was made; run again")
    # Links first, so that none is left pointing at a file that has gone.
    entries.sort(key=lambda entry: not os.path.islink(tree.locate(entry["path"], follow=False)))
    return [Swap.restoring(tree, entry, journal.read_backup(tree, entry)) for entry in entries]
