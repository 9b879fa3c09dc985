"""What undoing the last run, or all of them, would do to the host as it is now."""

import time
from typing import Any, Dict, List, Optional

from ..journal import history
from ..system.tree import Tree
from .steps import KINDS


def preview(tree: Tree, runs: List[history.Run], everything: bool) -> Optional[Dict[str, Any]]:
    """Return a snapshot's `undo`, or None if there is nothing to undo."""
    chosen = history.to_revert(runs, everything)
    if not chosen:
        return None
    whole = history.joined(chosen)
    undo = {
        "runs": [dict(history.summary(run), merged=run.get("merged", 1)) for run in chosen],
        "earlier": [run["batch"] for run in runs if run not in chosen and run.get("batch")],
        "clock": time.time(),
        "kept": [sentence for kind in KINDS for sentence in kind.kept(tree, whole)],
    }
    for kind in KINDS:
        undo.update(kind.preview_revert(tree, whole))
    return undo
