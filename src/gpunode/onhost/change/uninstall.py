"""Widens the revert of all runs to what an uninstall needs, by one more run that is never saved.

That run stands for gpunode's own files, whether or not the journal knows them, and for the files that others
have edited since. A plain revert refuses those; here they lose only gpunode's lines, or stay.
"""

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


def _files(tree: Tree, runs: List[Run]) -> Tuple[List[Entry], Dict[str, str]]:
    """Return the entries that take the place of the journal's, and why each edited file stays."""
    recorded = {entry["path"]: entry for entry in history.joined(runs)["files"]} if runs else {}
    own = {states.unfollowed(tree, named): named for named in own_files.settings(tree)}
    entries, edited = [], {}
    for path in {**recorded, **own}:
        scratch = swap.scratch_name(path, [os.path.dirname(path) + "/*"])
        unrecorded = {"named": own.get(path), "path": path, "scratch": scratch, "attributes": None}
        entry: Entry = recorded.get(path) or dict(unrecorded, new_folders=[], is_unrecorded=True)
        now = states.at(tree, path)
        conflict = path in recorded and file_revert.preview(tree, entry)["conflict"]
        entry = dict(entry, before=now, after=[now], backup="", edited_between=False, replaces=True)
        if own_files.matches(entry["named"], own_files.SETTINGS) and not (conflict and now != states.ABSENT):
            entries.append(dict(entry, before=states.ABSENT))
        elif conflict:
            try:
                is_in_place = now.startswith(states.CONTENT) and tree.resolve(entry["named"]) == path
                content = _unmerged(tree, runs, path) if is_in_place else None
                why = "someone has edited it since, and gpunode cannot tell its own lines from theirs"
            except Failure:
                content, why = None, "its backup is missing or damaged"
            if content is not None:
                entry.update(before=states.of_content(content), content=content)
            elif now not in (states.ABSENT, states.LINK + os.devnull):
                edited[entry["named"]] = why
            entries.append(entry)
    return entries, edited


def edited_files(tree: Tree, runs: List[Run]) -> Dict[str, str]:
    """Return the files that keep gpunode's change, each with the reason."""
    return _files(tree, runs)[1]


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
