"""Rolls back a run that has already finished here, because another part of the same apply has failed."""

from typing import cast

from .. import outgoing
from ..change import rollback
from ..failure import ROLLED_BACK, Failure
from ..journal import logbook
from ..journal.journal import locked
from ..protocol import PlanRequest, Reply
from ..system.tree import Tree


def undo(plan: PlanRequest) -> Reply:
    """Return what is left of the change under `problem`, which is empty if all of it was undone."""
    return cast(Reply, outgoing.cleaned(Tree(), {"plan": plan}, dict(_undo(plan["batch"]))))


def _undo(batch: str) -> Reply:
    try:
        with locked(Tree()) as journal:
            runs = journal.state["runs"]
            if not runs or runs[-1].get("batch") != batch or journal.unfinished:
                return {"problem": "Another run has made changes there since."}
            entries = logbook.closed(journal, logbook.INTERRUPTED)
            journal.save(runs=[*runs[:-1], dict(runs[-1], open=True)], entries=entries)
            result = rollback.roll_back(journal, "", lambda run: None)
    except (Failure, OSError) as error:
        return {"problem": str(error)}
    return {"problem": "" if result.outcome == ROLLED_BACK else str(result).strip()}
