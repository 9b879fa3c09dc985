"""Makes an engine load its files, also one whose reload keeps the old value of a key that has gone."""

import json
from typing import Any, Dict

from ..encoding import without_mark
from ..engines import apis, services
from ..journal import swap
from ..journal.history import Entry
from ..journal.journal import Journal
from ..system import go_json, states

DEFAULT = "default-runtime"


def activate(journal: Journal, restart: Dict[str, Any]) -> services.Start:
    """Restart or reload an engine, as a request or a journal's entry says.

    `restart["unset"]` holds a JSON file's path, the values of its absent keys, and what makes it load.
    """
    unset = restart.get("unset") or {}
    files = [entry for run in journal.unfinished for entry in run["files"]]
    entries = [entry for entry in files if entry["named"] == unset.get("path")]
    live = apis.ask(restart["socket"]) if entries and services.is_active(restart["unit"]) else None
    if live and services.health_problem(restart, live):
        present = _values_in(journal, entries[-1])
        meant = {**unset["values"], **present, **unset.get("mends", {})}
        meant = {key: value for key, value in meant.items() if key not in unset.get("remove", [])}
        if meant != present and not _plain_reload_does(live, present, meant):
            return _through_stopgap(journal, restart, entries[-1], meant)
    return services.activate(restart)


def _plain_reload_does(live: Dict[str, Any], present: Dict[str, Any], meant: Dict[str, Any]) -> bool:
    """Return whether the file only leaves out a default that the daemon has, as after a usual apply."""
    return meant == {DEFAULT: live.get("default"), **present}


def _values_in(journal: Journal, entry: Entry) -> Dict[str, Any]:
    text = without_mark(journal.tree.text_or_empty(entry["path"])).strip()
    values = go_json.merged(json.loads(text or "{}", object_pairs_hook=go_json.Pairs))
    return {key: value for key, value in values.items() if value not in (None, "")}


def _through_stopgap(
    journal: Journal, restart: Dict[str, Any], entry: Entry, values: Dict[str, Any]
) -> services.Start:
    """Reload the engine on a file that spells out these values, and then put the real file back."""
    place = (journal.tree, entry["named"], entry["path"], entry["scratch"])
    stopgap = swap.Swap(*place, json.dumps(values, indent=4).encode(), None)
    made = stopgap.entry()
    # On record first, so that a run killed here leaves a file that rollback and revert know as ours.
    entry["after"].insert(0, stopgap.after)
    journal.state["written"][entry["path"]]["states"].insert(0, stopgap.after)
    journal.save()
    stopgap.stage()
    stopgap.commit()
    try:
        return services.activate(restart)
    finally:
        if states.at(journal.tree, entry["path"]) == stopgap.after:
            back = swap.Swap(*place, stopgap.old_content, None)
            back.stage()
            back.commit()
            swap.remove_new_directories(journal.tree, [made])
