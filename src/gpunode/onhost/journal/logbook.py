"""Writes the history: one small file for each transaction, which no revert or merge removes.

An entry is first saved under `entries` in the journal, by the write that saves what it describes, so the two
always agree. It is copied to its own file afterwards, and leaves the journal only once that file is there.
"""

import contextlib
import json
import os
import re
from typing import Any, Dict, List

from ..protocol import Origin
from ..system import durable, system_log
from ..system.tree import Tree
from . import history
from .history import Run
from .journal import DIRECTORY, Journal

Entry = Dict[str, Any]

HISTORY = DIRECTORY + "/history"
KEPT_ENTRIES = 1000
LONGEST_NAME = 64
LONGEST_LIST = 500  # Characters in a line of the system's log, which a daemon would cut anywhere.
APPLY, REVERT, BOOTSTRAP, PACKAGES = "apply", "revert", "bootstrap", "packages"
DONE, ROLLED_BACK, INTERRUPTED, UNFINISHED = "done", "rolled-back", "interrupted", "unfinished"
KINDS, OUTCOMES = (APPLY, REVERT, BOOTSTRAP, PACKAGES), (DONE, ROLLED_BACK, INTERRUPTED, UNFINISHED)


def file_names(tree: Tree) -> List[str]:
    """Return the names of the history's files, oldest first."""
    try:
        names = os.listdir(tree.locate(HISTORY))
    except FileNotFoundError:
        return []
    return sorted(name for name in names if re.fullmatch(r"[0-9]{8}(-install)?\.json", name))


def file_name(entry: Entry) -> str:
    return f"{entry['number']:08}.json"


def changes_of(run: Run) -> Entry:
    """Return an entry's names of what a run changes."""
    reloads = [entry["unit"] for entry in run["restarts"] if entry.get("how") == "reload"]
    other = ["reload " + unit for unit in reloads]
    other += [f"set {entry['path']} to {''.join(entry['after'][-1:])}" for entry in run["settings"]]
    other += ["load the module " + entry["name"] for entry in run["modules"]]
    other += [f"{verb} {unit}" for verb in ("stop", "start") for unit in run[verb + "s"]]
    return {
        "files": [entry["named"] for entry in run["files"]],
        "restarts": [entry["unit"] for entry in run["restarts"] if entry["unit"] not in reloads],
        "devices": [entry["path"] for entry in run["devices"]],
        "other": [*other, "reload systemd"] if run["reloaded"] else other,
    }


def entry_of(run: Run, runs: List[Run]) -> Entry:
    """Return what the record of a run, among the journal's `runs`, tells of it."""
    undone = [earlier for earlier in runs if earlier["number"] in run["reverts"]]
    return {
        "id": history.id_of(run),
        "started": run["started"],
        "kind": REVERT if run["reverts"] else APPLY,
        "outcome": INTERRUPTED if run["open"] else DONE,
        "undoes": [history.id_of(earlier) for earlier in undone if not earlier["reverts"]],
        "undoes_merged": any(earlier.get("merged", 1) > 1 for earlier in undone),
        "settles": False,  # Whether it has finished or undone the interrupted runs before it.
        **changes_of(run),
    }


def opened(journal: Journal, record: Run, origin: Origin) -> List[Entry]:
    """Return the journal's entries for when `record` begins. The runs of earlier releases get theirs now."""
    tree, runs, earlier = journal.tree, journal.state["runs"], journal.state["entries"]
    if earlier and not _is_filed(tree, earlier[-1]):
        _announce(tree, earlier[-1])  # That run was killed before it could.
    entries = _file(tree, earlier)
    new = [entry_of(run, runs) for run in runs if not run.get("in_history")]
    new.append({**entry_of(record, runs), **origin, "login": _login() if tree.live else ""})
    for run in [*runs, record]:
        run["in_history"] = True
    numbers = [entry["number"] for entry in earlier]
    with contextlib.suppress(OSError):
        numbers += [int(name[:8]) for name in file_names(tree)]
    entries += [dict(entry, number=number) for number, entry in enumerate(new, max([0, *numbers]) + 1)]
    return entries[-KEPT_ENTRIES:]


def closed(journal: Journal, outcome: str, **values: Any) -> List[Entry]:
    """Return the journal's entries, with the outcome of the current run."""
    *earlier, current = journal.state["entries"]
    return [*earlier, dict(current, outcome=outcome, **values)]


def publish(journal: Journal) -> None:
    """Tell the system's log how the current run has ended, and file the entries. Neither can fail."""
    _announce(journal.tree, journal.state["entries"][-1])
    _file(journal.tree, journal.state["entries"])


def line_of(entry: Entry) -> str:
    """Return an entry's line for the system's log. As JSON strings, its values can forge no field or line."""
    fields = [f"{key}={entry[key]}" for key in ("id", "kind", "outcome")]
    for key in ("user", "controller", "actor", "login", "version"):
        if entry.get(key):
            fields.append(f"{key}={json.dumps(entry[key])}")
    for key in ("undoes", "restarts", "files", "other"):
        shown = list(entry[key])
        while len(json.dumps(shown)) > LONGEST_LIST:
            shown.pop()
        if len(shown) < len(entry[key]):
            shown.append(f"{len(entry[key]) - len(shown)} more")
        if shown or key in ("restarts", "files"):
            fields.append(f"{key}={json.dumps(', '.join(shown))}")
    return " ".join(fields)


def _login() -> str:
    names = (os.environ.get(variable) for variable in ("SUDO_USER", "DOAS_USER", "LOGNAME"))
    return next(filter(None, names), "")[:LONGEST_NAME]


def _announce(tree: Tree, entry: Entry) -> None:
    if tree.live:
        system_log.write(tree, line_of(entry))


def _is_filed(tree: Tree, entry: Entry) -> bool:
    return tree.text_or_empty(f"{HISTORY}/{file_name(entry)}") == json.dumps(entry)


def _file(tree: Tree, entries: List[Entry]) -> List[Entry]:
    """Give each entry its file, drop the oldest files, and return the entries that could not be written."""
    with contextlib.suppress(OSError):
        for entry in entries:
            if not _is_filed(tree, entry):
                durable.make_directory(tree.locate(HISTORY), 0o700)
                path = tree.locate(f"{HISTORY}/{file_name(entry)}", follow=False)
                durable.write_private(path, json.dumps(entry).encode())
        for name in file_names(tree)[:-KEPT_ENTRIES]:
            durable.remove(tree.locate(f"{HISTORY}/{name}", follow=False))
    return [entry for entry in entries if not _is_filed(tree, entry)]
