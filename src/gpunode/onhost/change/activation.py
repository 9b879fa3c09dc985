"""Makes an engine load its files, also one whose reload keeps the old value of a key that has gone."""

import json
from typing import Any, Dict

from ..engines import apis, services
from ..journal import journal, swap
from ..journal.history import Entry
from ..system import go_json, states

DEFAULT = "default-runtime"


def activate(book: journal.Journal, order: services.Order) -> services.Start:
    """`order["unset"]` holds a JSON file's path, the values of its absent keys, and what makes it load."""
    unset = order.get("unset") or {}
    entries = [one for run in book.unfinished for one in run["files"] if one["named"] == unset.get("path")]
    live = apis.ask(order["socket"]) if entries and services.is_active(order["unit"]) else None
    if live and services.what_is_amiss(order, live):
        present = _values_in(book, entries[-1])
        meant = {**unset["values"], **present, **unset.get("mends", {})}
        meant = {key: value for key, value in meant.items() if key not in unset.get("remove", [])}
        if meant != present and not _plain_reload_does(live, present, meant):
            return _through_stopgap(book, order, entries[-1], meant)
    return services.activate(order)


def _plain_reload_does(live: Dict[str, Any], present: Dict[str, Any], meant: Dict[str, Any]) -> bool:
    """Where the file only leaves out a default that the daemon has anyway, as after a usual apply."""
    return meant == {DEFAULT: live.get("default"), **present}


def _values_in(book: journal.Journal, entry: Entry) -> Dict[str, Any]:
    text = book.tree.text_or_empty(entry["path"]).lstrip("\ufeff").strip()
    values = go_json.merged(json.loads(text or "{}", object_pairs_hook=go_json.Pairs))
    return {key: value for key, value in values.items() if value not in (None, "")}


def _through_stopgap(
    book: journal.Journal, order: services.Order, entry: Entry, values: Dict[str, Any]
) -> services.Start:
    """For the time of one reload, the file spells out what it means."""
    place = (book.tree, entry["named"], entry["path"], entry["scratch"])
    stopgap = swap.Swap(*place, json.dumps(values, indent=4).encode(), None)
    made = stopgap.entry()
    # On record first, so that a run killed here leaves a file that rollback and revert know as ours.
    entry["after"].insert(0, stopgap.after)
    book.state["written"][entry["path"]]["states"].insert(0, stopgap.after)
    book.save()
    stopgap.stage()
    stopgap.commit()
    try:
        return services.activate(order)
    finally:
        if states.at(book.tree, entry["path"]) == stopgap.after:
            back = swap.Swap(*place, stopgap.old_content, None)
            back.stage()
            back.commit()
            swap.remove_new_directories(book.tree, made)
