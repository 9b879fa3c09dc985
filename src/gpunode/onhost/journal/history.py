"""Arithmetic on the journal's records of runs: two as one, and which of them a revert undoes."""

import functools
import re
from typing import Any, Dict, List

from ..system import states

Run = Dict[str, Any]
Entry = Dict[str, Any]

KEPT_RUNS = 20
UNINSTALL, UNINSTALL_NUMBER = "uninstall", 0  # `change.uninstall` makes up a run of that number.
CHOICES = ("last", "each", "all")  # What a revert may be asked to undo, beside an id.
RUN_ID, OLD_ID = "[0-9]{8}-[0-9]{6}-[0-9a-f]{6}", "old-[0-9a-f]{8}"


def id_of(run: Run) -> str:
    """Return a run's id. Where it has none, make one that stays the same, also in its kind nodes."""
    batch = str(run.get("batch", ""))
    if re.fullmatch(RUN_ID, batch):
        return batch
    return "old-" + states.of_content(ascii(batch or run["started"]).encode())[-8:]


def _union(older: List[Any], newer: List[Any]) -> List[Any]:
    return [item for item in older if item not in newer] + newer


def _joined_entries(older: List[Entry], newer: List[Entry]) -> List[Entry]:
    entries = {entry["path"]: entry for entry in older}
    for entry in newer:
        first = entries.get(entry["path"])
        if first is None or entry.get("replaces") or first.get("boot") != entry.get("boot"):
            entries[entry["path"]] = entry
            continue
        has_gap = entry["before"] not in [first["before"], *first["after"]]
        entries[entry["path"]] = dict(
            first,
            after=_union(first["after"], entry["after"])[-KEPT_RUNS:],
            edited_between=first["edited_between"] or entry["edited_between"] or has_gap,
        )
    return list(entries.values())


def _joined_settings(older: List[Entry], newer: List[Entry]) -> List[Entry]:
    """Join two runs' values. Where someone else set one in between, a revert goes back to theirs."""
    latest = {entry["path"]: entry for entry in newer}
    entries = _joined_entries(older, newer)
    return [latest[entry["path"]] if entry["edited_between"] else entry for entry in entries]


def _joined(older: Run, newer: Run) -> Run:
    restarts = {entry["unit"]: entry for entry in newer["restarts"] + older["restarts"]}
    modules = {entry["name"]: entry for entry in older["modules"] + newer["modules"]}
    # A list that has no rule of its own below holds what both runs did.
    lists = {
        key: _union(older.get(key, []), value) for key, value in newer.items() if isinstance(value, list)
    }
    return dict(
        dict(older, **lists),
        open=newer["open"],
        reverts=newer["reverts"],
        files=_joined_entries(older["files"], newer["files"]),
        devices=_joined_entries(older["devices"], newer["devices"]),
        settings=_joined_settings(older["settings"], newer["settings"]),
        # By name, each comes after the one that it depends on.
        modules=[modules[name] for name in sorted(modules)],
        restarts=list(restarts.values()),
        stops=_union(older["stops"], [unit for unit in newer["stops"] if unit not in older["starts"]]),
        reloaded=older["reloaded"] or newer["reloaded"],
    )


def joined(runs: List[Run]) -> Run:
    """Return one run that begins as the first did and ends as the last."""
    return functools.reduce(_joined, runs)


def bounded(runs: List[Run]) -> List[Run]:
    """Return at most `KEPT_RUNS` runs. The oldest are joined, not dropped, so that all can be undone."""
    surplus = len(runs) - KEPT_RUNS
    if surplus <= 0:
        return runs
    oldest = runs[: surplus + 1]
    merged = sum(run.get("merged", 1) for run in oldest)
    return [dict(joined(oldest), batch=oldest[-1].get("batch", ""), merged=merged), *runs[surplus + 1 :]]


def to_revert(runs: List[Run], which: str) -> List[Run]:
    """Return the records of the last run, of all, or of the one with an id. Each operation leaves one.

    An interrupted run counts as the last. If it was a revert, so do the runs that it was undoing.
    """
    if which == "all" or not runs:
        return runs
    last = runs[-1]
    if which not in CHOICES:
        unfinished = to_revert(runs, "last") if last["open"] else []
        along = unfinished if which in map(id_of, unfinished) else []
        return [run for run in runs if run in along or id_of(run) == which]
    if last["open"] and last["reverts"]:
        return [run for run in runs if run["open"] or run["number"] in last["reverts"]]
    start = len(runs) - 1
    while start and last.get("batch") and runs[start - 1].get("batch") == last["batch"]:
        start -= 1
    return [run for place, run in enumerate(runs) if run["open"] or place >= start]


def later_than(runs: List[Run], chosen: List[Run]) -> List[Run]:
    """Return the runs that stay when the chosen ones are undone, and that came after the first of those."""
    return [run for run in runs[runs.index(chosen[0]) :] if run not in chosen]


def without(runs: List[Run], undone: List[Run]) -> List[Run]:
    """Return the runs that stay. A later file in a directory that an undone run made takes that over."""
    made = {name for run in undone for entry in run["files"] for name in entry["new_folders"]}

    def heir(entry: Entry) -> Entry:
        inherited = {name for name in made if entry["path"].startswith(name + "/")}
        return dict(entry, new_folders=sorted({*entry["new_folders"], *inherited}, reverse=True))

    return [dict(run, files=[heir(entry) for entry in run["files"]]) for run in runs if run not in undone]


def summary(run: Run) -> Dict[str, Any]:
    """Return the keys by which a snapshot names a run."""
    identity = {"number": run["number"], "started": run["started"], "batch": run.get("batch", "")}
    return dict(identity, is_revert=bool(run["reverts"]))
