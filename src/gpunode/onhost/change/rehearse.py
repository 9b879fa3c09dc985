"""Finds out, before a restart, whether the engine would start and what else the restart would load."""

import os
from typing import Any, Dict, List, Optional

from ..failure import Failure
from ..journal import change_times, journal
from ..journal.swap import Swap
from ..protocol import RehearsalRequest, RestartRequest
from ..rehearsal import containerd, crio_copy, docker_copy, file_settings, sandbox, unit_drift
from ..system import units
from ..system.tree import Tree, is_same_file
from . import uninstall
from .file_step import swaps_of

Result = Dict[str, Any]


def for_plan(tree: Tree, plan: RehearsalRequest) -> Dict[str, Result]:
    """Rehearse each of a plan's restarts, and return the results by unit. Nothing is written."""
    journal_state = journal.read(tree)
    return {restart["unit"]: _for_plan(tree, journal_state, plan, restart) for restart in plan["restarts"]}


def refuse_failing_start(tree: Tree, restart: RestartRequest, swaps: List[Swap]) -> None:
    """Raise `Failure` if the engine does not start on these files, or can no longer be tried on them."""
    try:
        failure = _trial_start(tree, restart, swaps, None)["failure"]
    except sandbox.Unavailable as reason:
        if restart["rehearsal"]["is_optional"]:
            return
        raise Failure(
            f"The restart of {restart['unit']} can no longer be rehearsed: {reason}. Run again."
        ) from reason
    if failure:
        raise Failure(f"{restart['unit']} was not restarted, because a trial start failed: {failure}")


def _trial_start(
    tree: Tree, restart: RestartRequest, swaps: List[Swap], journal_state: Optional[Dict[str, Any]]
) -> Result:
    if not restart["rehearsal"]["copy"]:
        raise sandbox.Unavailable(restart["rehearsal"]["why_not"])
    files = [sandbox.File(swap.path, swap.content, swap.link) for swap in swaps]
    api = restart["socket"].partition(":")[0]
    if api == "docker":
        return docker_copy.rehearse(tree, dict(restart), files)
    if api == "crio":
        return crio_copy.rehearse(tree, dict(restart), files)
    return containerd.rehearse(tree, dict(restart), files, journal_state)


def _for_plan(
    tree: Tree, journal_state: Dict[str, Any], plan: RehearsalRequest, restart: RestartRequest
) -> Result:
    unit, inputs, written = restart["unit"], restart["rehearsal"]["inputs"], journal_state["written"]
    result: Result = {"replaced": {path: change_times.replaced_at(tree, written, path) for path in inputs}}
    result["modified"] = {path: os.path.getmtime(path) for path in inputs if os.path.exists(path)}
    result.update(file_settings.compare(tree, dict(restart)))
    try:
        reverted = uninstall.with_numbers(tree, journal_state["runs"], plan["reverts"])
        result.update(_trial_start(tree, restart, swaps_of(tree, reverted, plan), journal_state))
    except (sandbox.Unavailable, Failure, OSError) as reason:
        result["error"] = str(reason)
    unit_state = units.state_of(unit)
    if restart["how"] == "restart":
        result["settings"] = result.get("settings", []) + unit_drift.lost(tree, unit, unit_state)
        missing, changed = unit_drift.files_of_steps(tree, written, unit, unit_state)
        result["missing"] = result.get("missing", []) + missing
        result["also_read"] = result.get("also_read", []) + [path for path in changed if path not in inputs]
    # In these directories an editor's scratch file leaves the same trace as a deleted file of variables.
    gone = [path for path, when in result["replaced"].items() if when and not os.path.lexists(path)]
    guessed = [path for path in gone if os.path.dirname(path) in change_times.ENVIRONMENT_DIRECTORIES]
    if guessed and not unit_drift.lost_variables(tree, unit, unit_state):
        result["replaced"].update(dict.fromkeys(guessed))
    # A program cannot be written to while it runs, so at most its mode or its times have changed.
    running = f"/proc/{unit_state.get('MainPID')}/exe"
    result["settled"] = result.get("settled", []) + [path for path in inputs if is_same_file(path, running)]
    return result
