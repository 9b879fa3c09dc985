"""Finds out, before a restart, whether the engine would start and what else the restart would load.

An order has the engine's `unit` and `socket`, what the engine must show afterwards, and a `rehearsal`:
`inputs` are the paths that it loads, and `copy` says how to start a second one, if that can be done.
"""

import os
from typing import Any, Dict, List, Optional

from ..engines.services import Order
from ..failure import Failure
from ..journal import change_times, history, journal
from ..journal.swap import Swap
from ..rehearsal import containerd as containerd_rehearsal
from ..rehearsal import crio_copy, docker_copy, file_settings, sandbox, unit_drift
from ..system import units
from ..system.tree import Tree
from . import revert

Result = Dict[str, Any]


def swaps_of(tree: Tree, reverted: List[history.Run], plan: Dict[str, Any]) -> List[Swap]:
    """The plan's changes to files. Raises `Failure` if one is no longer what the plan was made from."""
    if reverted:
        return revert.swaps(tree, history.joined(reverted), [change["path"] for change in plan["files"]])
    return [Swap.planned(tree, change, plan["loaded"]) for change in plan["files"]]


def for_plan(tree: Tree, plan: Dict[str, Any]) -> Dict[str, Result]:
    """Rehearses each of a plan's restarts, by unit. It writes nothing."""
    book = journal.read(tree)
    return {order["unit"]: _for_plan(tree, book, plan, order) for order in plan["restarts"]}


def refuse_failing_start(tree: Tree, order: Order, swaps: List[Swap]) -> None:
    """Raises `Failure` if the engine does not start on these files, or can no longer be tried on them."""
    try:
        failure = _tried(tree, order, swaps, None)["failure"]
    except sandbox.Unavailable as reason:
        if order["rehearsal"]["is_optional"]:
            return
        raise Failure(
            "The restart of {} can no longer be rehearsed: {}. Run again.".format(order["unit"], reason)
        ) from reason
    if failure:
        raise Failure("{} was not restarted, because a trial start failed: {}".format(order["unit"], failure))


def _tried(tree: Tree, order: Order, swaps: List[Swap], book: Optional[Dict[str, Any]]) -> Result:
    if not order["rehearsal"]["copy"]:
        raise sandbox.Unavailable(order["rehearsal"]["why_not"])
    files = [sandbox.File(one.path, one.content, one.link) for one in swaps]
    api = order["socket"].partition(":")[0]
    if api == "docker":
        return docker_copy.rehearse(tree, order, files)
    if api == "crio":
        return crio_copy.rehearse(tree, order, files)
    return containerd_rehearsal.rehearse(tree, order, files, book)


def _for_plan(tree: Tree, book: Dict[str, Any], plan: Dict[str, Any], order: Order) -> Result:
    inputs = order["rehearsal"]["inputs"]
    result: Result = {
        "replaced": {path: change_times.replaced_at(tree, book["written"], path) for path in inputs}
    }
    result["modified"] = {path: os.path.getmtime(path) for path in inputs if os.path.exists(path)}
    result.update(file_settings.compare(tree, order))
    try:
        swaps = swaps_of(tree, [run for run in book["runs"] if run["number"] in plan["reverts"]], plan)
        result.update(_tried(tree, order, swaps, book))
    except (sandbox.Unavailable, Failure, OSError) as reason:
        result["error"] = str(reason)
    state = units.show([order["unit"]]).get(order["unit"], {})
    if order["how"] == "restart":
        result["settings"] = result.get("settings", []) + unit_drift.lost(tree, order["unit"], state)
        missing, changed = unit_drift.files_of_steps(tree, book["written"], order["unit"], state)
        result["missing"] = result.get("missing", []) + missing
        result["also_read"] = result.get("also_read", []) + [one for one in changed if one not in inputs]
    # In these directories an editor's scratch file leaves the same trace as a deleted file of variables.
    guessed = [
        path
        for path, when in result["replaced"].items()
        if when
        and os.path.dirname(path) in change_times.ENVIRONMENT_DIRECTORIES
        and not os.path.lexists(path)
    ]
    if guessed and not unit_drift.lost_variables(tree, order["unit"], state):
        result["replaced"].update(dict.fromkeys(guessed))
    # A program cannot be written to while it runs, so at most its mode or its times have changed.
    running = "/proc/{}/exe".format(state.get("MainPID"))
    result["settled"] = result.get("settled", []) + [
        path for path in inputs if change_times.is_same_file(path, running)
    ]
    return result
