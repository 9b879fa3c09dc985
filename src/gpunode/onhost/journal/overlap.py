"""Whether a run can be undone alone, which it can if no later run has touched the same things."""

import os
from typing import Any, Dict, List, Set

from ..system import states
from .history import Run, id_of, later_than, to_revert

# Links lead to nodes and nodes come with modules, so all of them count as one thing.
DEVICES = "the driver's modules and devices"


def _touched(run: Run) -> Set[str]:
    things = {entry["path"] for entry in run["settings"]}
    things.update(run["starts"], run["stops"], (entry["unit"] for entry in run["restarts"]))
    for entry in run["files"]:
        things.update((entry["path"], entry["named"]))
        things.update(filter(None, map(states.link_target, entry["after"])))
        if "/systemd/system/" in entry["named"]:  # A unit's file, or the link that enables it.
            things.add(os.path.basename(entry["named"]))
    return things | {DEVICES} if run["devices"] or run["modules"] else things


def _in_the_way(runs: List[Run], chosen: List[Run]) -> List[str]:
    """Return the ids of the runs to revert before these, in the order in which that can be done."""
    things = {thing for run in chosen for thing in _touched(run)}
    has_modules = any(run["modules"] for run in chosen)
    found: List[str] = []
    for run in later_than(runs, chosen):
        # A service such as the fabric manager needs the driver.
        if id_of(run) in found or things & _touched(run) or (has_modules and run["starts"]):
            things |= _touched(run)
            found.append(id_of(run))
    return sorted(set(found), key=found[::-1].index)


def standing(runs: List[Run], run_id: str) -> Dict[str, Any]:
    """Return the keys of an entry that say whether this run of the journal's can be reverted."""
    chosen, last = to_revert(runs, run_id), runs[-1]
    if any(run.get("merged", 1) > 1 for run in runs if id_of(run) == run_id):
        return {"revert": "merged"}
    if last["open"]:
        # An interrupted revert is finished under the id of the run that it was undoing.
        applies = [run for run in to_revert(runs, "last") if not run["reverts"]]
        if {id_of(run) for run in (applies if last["reverts"] else [last])} != {run_id}:
            return {"revert": "after-interrupted-run", "related": [id_of(last)]}
    later = _in_the_way(runs, chosen)
    return {"revert": "after-later-runs" if later else "possible", "related": later}
