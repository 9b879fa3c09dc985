"""Widens the revert of all runs to what an uninstall needs, by one more run that is never saved.

That run stands for gpunode's own files, whether or not the journal knows them, and for the files that others
have edited since. A plain revert refuses those; here they lose only gpunode's lines, or stay with a copy
of their original.
"""

import contextlib
import os
from typing import Dict, List, Optional, Tuple

from ..failure import Failure
from ..journal import history, journal, swap
from ..journal.history import UNINSTALL_NUMBER, Entry, Run
from ..system import states
from ..system.tree import Tree
from . import file_revert, own_files, unmerge


def _unmerged(tree: Tree, runs: List[Run], path: str) -> Optional[bytes]:
    """Return the file without each run's change, or None if one cannot be told from the edits of others."""
    content: Optional[bytes] = tree.read(path)
    for entry in reversed([entry for run in runs for entry in run["files"] if entry["path"] == path]):
        before = journal.read_backup(tree, entry)
        if before is None or content is None or entry["edited_between"]:
            return None
        is_as_left = states.of_content(content) in (entry["before"], *entry["after"])
        content = before if is_as_left else unmerge.without_change(before, entry["after"][-1], content)
    return content


def _unrecorded(named: str, path: str) -> Entry:
    scratch = swap.scratch_name(path, [os.path.dirname(path) + "/*"])
    names = {"named": named, "path": path, "scratch": scratch}
    return dict(names, attributes=None, new_folders=[], is_unrecorded=True)


def _replacing(tree: Tree, entry: Entry, content: Optional[bytes]) -> Entry:
    """Return the entry whose revert gives the file this content, or leaves it as it is."""
    now = states.at(tree, entry["path"])
    before = now if content is None else states.of_content(content)
    return dict(
        entry, before=before, content=content, after=[now], backup="", edited_between=False, replaces=True
    )


def _saved_original(tree: Tree, runs: List[Run], entry: Entry) -> List[Entry]:
    """Return the entry that copies a file's oldest backup out of the state, if there is one."""
    content = journal.read_backup(tree, entry)
    if content is None:
        return []
    first = next(run for run in runs if any(one["path"] == entry["path"] for one in run["files"]))
    path = f"{own_files.ORIGINALS}/{history.id_of(first)}{entry['path']}"
    private = {"owner": [os.geteuid(), os.getegid()], "mode": 0o600, "extended": {}}
    return [_replacing(tree, dict(_unrecorded(path, path), attributes=private), content)]


def _files(tree: Tree, runs: List[Run]) -> Tuple[List[Entry], Dict[str, str]]:
    """Return the entries that take the place of the journal's, and why each edited file stays."""
    recorded = {entry["path"]: entry for entry in history.joined(runs)["files"]} if runs else {}
    own = {states.unfollowed(tree, named): named for named in own_files.settings(tree)}
    entries, edited = [], {}
    for path in {**recorded, **own}:
        entry, now = recorded.get(path) or _unrecorded(own[path], path), states.at(tree, path)
        conflict = path in recorded and file_revert.preview(tree, entry)["conflict"]
        # What a run has removed of an earlier release's does not come back.
        has_gone = now == states.ABSENT and own_files.matches(entry["named"], own_files.SETTINGS)
        if has_gone or (path in own and not conflict):
            entries.append(dict(_replacing(tree, entry, None), before=states.ABSENT))
        elif conflict:
            content, is_in_place = (
                None,
                now.startswith(states.CONTENT) and tree.resolve(entry["named"]) == path,
            )
            try:
                content = _unmerged(tree, runs, path) if is_in_place else None
                why = "someone has edited it since, and gpunode cannot take its own lines out again"
            except Failure:
                why = "its backup is missing or damaged"
            entries.append(_replacing(tree, entry, content))
            if content is None and now not in (states.ABSENT, states.LINK + os.devnull):
                edited[entry["named"]] = why
                with contextlib.suppress(Failure):
                    entries += _saved_original(tree, runs, entry)
    return entries, edited


def edited_files(tree: Tree, runs: List[Run]) -> Tuple[Dict[str, str], List[str]]:
    """Return the files that keep gpunode's change, each with the reason, and where their originals go."""
    entries, edited = _files(tree, runs)
    return edited, [entry["path"] for entry in entries if entry["path"].startswith(own_files.ORIGINALS)]


def widened(tree: Tree, runs: List[Run]) -> List[Run]:
    """Return the journal's runs, followed by the made-up one if there is anything for it to stand for."""
    files = _files(tree, runs)[0]
    units = [path for path in own_files.settings(tree) if os.path.dirname(path) == own_files.UNITS]
    run: Run = {key: [] for key in ("reverts", "devices", "settings", "modules", "restarts", "stops")}
    run.update(number=UNINSTALL_NUMBER, started=0.0, open=False, reloaded=False, files=files)
    return [*runs, dict(run, starts=[os.path.basename(path) for path in units])] if files else runs


def with_numbers(tree: Tree, runs: List[Run], numbers: List[int]) -> List[Run]:
    """Return the runs that a plan reverts."""
    known = widened(tree, runs) if UNINSTALL_NUMBER in numbers else runs
    return [run for run in known if run["number"] in numbers]
