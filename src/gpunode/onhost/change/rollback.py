"""Undoes a run from its record in the journal alone, so that it works as well for a run that was killed."""

import contextlib
from typing import Callable, Iterator, List

from ..containers import workloads
from ..engines import services
from ..failure import ROLLED_BACK, UNFINISHED, Failure, GpuLoss, describe
from ..journal import history, logbook
from ..journal.history import Run
from ..journal.journal import BACKUPS, Journal
from ..system import states
from ..system.tree import Tree
from .steps import KINDS, ROLLBACK_ORDER


def roll_back(journal: Journal, cause: str, check: Callable[[Run], None]) -> Failure:
    """Undo the current run, and return the error to raise. An interrupted run stays if it passes `check`."""
    failure = _roll_back(journal, cause, check)
    logbook.publish(journal)
    return failure


def _roll_back(journal: Journal, cause: str, check: Callable[[Run], None]) -> Failure:
    tree = journal.tree
    *interrupted, run = journal.unfinished
    settled = {}
    problems = _undo(journal, run)
    verdict = "Every change was rolled back."
    if interrupted and _may_stay(tree, interrupted[0], check):
        verdict = (
            "Every change of this run was rolled back. An earlier, interrupted run is still unfinished: "
            "fix the cause and run again, or undo it with `gpunode revert`."
        )
    elif interrupted:
        both = history.joined([interrupted[0], run])
        # A service that has just come back on the old files has no need of another restart.
        fresh = [] if problems or _has_changed_files(tree, both) else _restarted_by(run)
        spared = fresh + _stopped_since(interrupted[0], run)
        restarts = [entry for entry in both["restarts"] if entry["unit"] not in spared]
        run, interrupted, settled = both, [], {"settles": True}
        problems = _undo(journal, dict(both, restarts=restarts))
        verdict = "Every change was rolled back, including the changes of an earlier, interrupted run."
    if problems:
        lines = [cause, "The rollback failed too:", *problems, *_state_of_host(tree, run)]
        with contextlib.suppress(Failure):
            journal.save(process=[], entries=logbook.closed(journal, logbook.UNFINISHED))
        return Failure("\n".join(lines), UNFINISHED)
    verdict = " ".join([verdict, *(text for kind in KINDS for text in kind.kept_by_rollback(tree, run))])
    batch = "" if run["reverts"] else run.get("batch", "")
    entries = logbook.closed(journal, logbook.ROLLED_BACK, **settled)
    try:
        journal.end(journal.finished + interrupted, rolled_back=batch, entries=entries)
    except Failure as error:
        verdict += f" But {error}, so the next run will treat this run as interrupted."
    return Failure(cause + "\n" + verdict, ROLLED_BACK)


def _has_changed_files(tree: Tree, run: Run) -> bool:
    return any(states.at(tree, entry["path"]) != entry["before"] for entry in run["files"])


def _may_stay(tree: Tree, interrupted: Run, check: Callable[[Run], None]) -> bool:
    """Return whether the interrupted run's changes can be left in place."""
    # A run that died before its first rename, or late in its own rollback, would stay open for ever.
    if interrupted["files"] and not _has_changed_files(tree, interrupted):
        return False
    try:
        check(interrupted)
    except GpuLoss:
        # A card may have failed since. Containers that began after the run may need what it did.
        return workloads.any_got_gpus_since(tree, interrupted["started"])
    except Exception:
        return False
    return True


def _stopped_since(interrupted: Run, run: Run) -> List[str]:
    """Return the units that only the interrupted run restarts, and that someone has stopped."""
    with contextlib.suppress(Failure):
        own = {entry["unit"] for entry in run["restarts"]}
        others = {entry["unit"] for entry in interrupted["restarts"]} - own
        return [unit for unit in others if not services.is_meant_to_run(unit)]
    return []


def _restarted_by(run: Run) -> List[str]:
    with contextlib.suppress(Failure):
        return [
            entry["unit"]
            for entry in run["restarts"]
            if services.invocation(entry["unit"]) != entry["invocation"] and services.is_active(entry["unit"])
        ]
    return []


def _undo(journal: Journal, run: Run) -> List[str]:
    """Undo as much of the run as possible, and return what went wrong."""
    problems = []

    @contextlib.contextmanager
    def attempt() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            problems.append(describe(error))

    for kind in ROLLBACK_ORDER:
        if journal.tree.live or not kind.needs_live_host:
            kind.roll_back(journal, run, attempt)
    return problems


def _state_of_host(tree: Tree, run: Run) -> List[str]:
    advice = f"The backups are in {BACKUPS}. Once the cause is fixed, run again, or run `gpunode revert`."
    lines = ["  " + line for kind in KINDS for line in kind.describe_state(tree, run)]
    return ["The host is now in this state:", *lines, advice]
