"""Reads the history, and works out what has become of each entry since it was written."""

import json
from typing import Any, Dict, List, Tuple

from ..failure import Failure
from ..system.tree import Tree
from . import history, journal, lock, logbook, overlap
from .history import Run
from .logbook import APPLY, DONE, HISTORY, INTERRUPTED, REVERT, ROLLED_BACK, UNFINISHED, Entry


def read(tree: Tree, state: Dict[str, Any]) -> Tuple[List[Entry], List[str]]:
    """Return the entries, oldest first, and a sentence for each file that cannot be read."""
    entries, damage = _stored(tree, state["entries"])
    runs, known = state["runs"], {entry["id"] for entry in entries if entry["kind"] in (APPLY, REVERT)}
    lost = [run for run in runs if run.get("in_history") and history.id_of(run) not in known]
    unrecorded = [run for run in runs if not run.get("in_history")]
    entries = [logbook.entry_of(run, runs) for run in lost] + entries
    entries += [logbook.entry_of(run, runs) for run in unrecorded]
    standings = {name: overlap.standing(runs, name) for name in set(map(history.id_of, runs))}
    for entry in _follow(entries):
        entry.update(standings.get(entry["id"]) or _standing_without_record(entry, runs))
    if tree.live and entries and entries[-1]["outcome"] == INTERRUPTED:
        is_install = entries[-1]["revert"] == "packages"
        if lock.is_held_by_another(tree) if is_install else journal.is_at_work(tree, state):
            entries[-1]["outcome"] = "running"
    return entries, damage


def _stored(tree: Tree, in_journal: List[Entry]) -> Tuple[List[Entry], List[str]]:
    entries, damage = {logbook.file_name(entry): dict(entry) for entry in in_journal}, []
    try:
        names = logbook.file_names(tree)
    except OSError as error:
        raise Failure(f"{HISTORY} cannot be read: {error.strerror}") from error
    for name in (name for name in names if name not in entries):
        try:
            entry = json.loads(tree.read(f"{HISTORY}/{name}"))
            journal.check_shape(entry, journal.ENTRY, "its content")
            if entry["kind"] not in logbook.KINDS or entry["outcome"] not in logbook.OUTCOMES:
                raise ValueError("this version of gpunode does not know the kind or the outcome of the run")
            entries[name] = entry
        except FileNotFoundError:
            pass  # A run has just dropped it.
        except (OSError, ValueError, RecursionError) as error:
            damage.append(f"{HISTORY}/{name} cannot be read ({error}). Restore it, or remove it.")
    return [entries[name] for name in sorted(entries)], damage


def _follow(entries: List[Entry]) -> List[Entry]:
    """Note in each entry what later ones did to it. Return the applies that still count in their own name."""
    unsettled: List[Entry] = []
    staying: List[Entry] = []
    for entry in entries:
        if entry["kind"] not in (APPLY, REVERT):
            entry["revert"] = "packages"
            continue
        if entry["settles"] and entry["outcome"] in (DONE, ROLLED_BACK):
            for earlier in unsettled:
                _settle(earlier, entry)
            unsettled = []
        if entry["outcome"] in (INTERRUPTED, UNFINISHED):
            unsettled.append(entry)
        if entry["kind"] == REVERT:
            entry["revert"] = "is-revert"
        elif entry["outcome"] == ROLLED_BACK:
            entry["revert"] = "nothing-left"
        else:
            staying.append(entry)
        if entry["kind"] == REVERT and entry["outcome"] == DONE:
            for earlier in staying:
                if entry["undoes_merged"] or (earlier.get("closed_by") or earlier["id"]) in entry["undoes"]:
                    earlier.update(revert="reverted", related=[entry["id"]])
                    entry["undoes"] = [*entry["undoes"], earlier["id"]]
        staying = [earlier for earlier in staying if earlier.get("revert") in (None, "with-later-run")]
    return [entry for entry in staying if "revert" not in entry]


def _settle(interrupted: Entry, closing: Entry) -> None:
    interrupted["closed_by"] = closing["id"]
    if closing["outcome"] == DONE and closing["kind"] == interrupted["kind"]:
        interrupted["outcome"] = "finished-later"
    if interrupted["kind"] == REVERT:
        return
    if closing["outcome"] != DONE:
        interrupted.update(outcome=ROLLED_BACK, revert="nothing-left")
    elif closing["kind"] == REVERT:
        interrupted.update(revert="reverted", related=[closing["id"]])
    elif closing["id"] != interrupted["id"]:
        interrupted.update(revert="with-later-run", related=[closing["id"]])


def _standing_without_record(entry: Entry, runs: List[Run]) -> Entry:
    if entry["outcome"] != DONE and runs and runs[-1]["open"]:
        return {"revert": "after-interrupted-run", "related": [history.id_of(runs[-1])]}
    return {"revert": "merged" if runs and runs[0].get("merged", 1) > 1 else "forgotten"}
