"""Rolls back a run that has already finished here, because another part of the same apply has failed."""

from typing import Any, Dict

from .. import outgoing
from ..change import rollback
from ..failure import ROLLED_BACK, Failure
from ..journal import journal
from ..system.tree import Tree


def undo(plan: Dict[str, Any]) -> Dict[str, Any]:
    """Return what is left of the change under `problem`, which is empty if all of it was undone."""
    return outgoing.cleaned(Tree(), {"plan": plan}, _undo(plan["batch"]))


def _undo(batch: str) -> Dict[str, Any]:
    try:
        with journal.locked(Tree()) as book:
            runs = book.state["runs"]
            if not runs or runs[-1].get("batch") != batch or book.unfinished:
                return {"problem": "Another run has changed it since."}
            book.save(runs=[*runs[:-1], dict(runs[-1], open=True)])
            result = rollback.roll_back(book, "", lambda run: None)
    except (Failure, OSError) as error:
        return {"problem": str(error)}
    return {"problem": "" if result.outcome == ROLLED_BACK else str(result).strip()}
