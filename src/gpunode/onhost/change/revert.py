"""What undoing one run, or all of them, would do to the host as it is now."""

import time
from typing import Any, Dict, List, Optional

from ..journal import history
from ..system.tree import Tree
from . import uninstall
from .steps import KINDS


def preview(tree: Tree, runs: List[history.Run], which: str) -> Optional[Dict[str, Any]]:
    """Return a snapshot's `undo`, or None if there is nothing to undo."""
    is_uninstall = which == history.UNINSTALL
    if is_uninstall:
        runs, which = uninstall.widened(tree, runs), "all"
    chosen = history.to_revert(runs, which)
    if not chosen:
        return None
    whole, later = history.joined(chosen), history.later_than(runs, chosen)
    if is_uninstall:  # An earlier release's unit, which a run has stopped, does not come back.
        whole = dict(whole, stops=[unit for unit in whole["stops"] if not unit.startswith("gpunode-")])
    undo = {
        "runs": [dict(history.summary(run), merged=run.get("merged", 1)) for run in chosen],
        "earlier": [run["batch"] for run in runs if run not in chosen and run.get("batch")],
        "later": [[history.id_of(run), [entry["named"] for entry in run["files"]]] for run in later],
        "clock": time.time(),
        "kept": [sentence for kind in KINDS for sentence in kind.kept(tree, whole)],
    }
    for kind in KINDS:
        undo.update(kind.preview_revert(tree, whole))
    return undo
