"""The interface of one kind of change on a host. `steps` lists the kinds, and the order of their work."""

from typing import Any, Callable, ContextManager, Dict, List

from ..engines import services
from ..journal.history import Run
from ..journal.journal import Journal
from ..journal.swap import Swap
from ..protocol import PlanRequest
from ..system.tree import Tree

# Notes an error of its block and goes on, so that a rollback gets as far as it can.
Attempt = Callable[[], ContextManager[None]]


class Work:
    """What the steps of one transaction share."""

    def __init__(self, journal: Journal, plan: PlanRequest, reverted: List[Run], swaps: List[Swap]) -> None:
        self.journal, self.plan, self.reverted, self.swaps = journal, plan, reverted, swaps
        self.engine_starts: List[services.Start] = []  # The health gate watches these.


class Step:
    """All the changes of one kind. Each method does nothing unless the kind overrides it.

    An instance applies a plan, and a revert is such a plan. The class methods get only a run's record from
    the journal, so that they work as well for a run that was killed.
    """

    needs_live_host = True  # Then it is not rolled back in a tree of files.

    def __init__(self, work: Work) -> None:
        self.work, self.journal, self.tree, self.plan = work, work.journal, work.journal.tree, work.plan

    def prepare(self) -> None:
        """Work out what to do, and change nothing. Raise `Failure` if the plan is stale."""

    def record(self) -> Run:
        """Return this kind's keys of the run's record, which is saved before any change is made.

        A revert of several runs gets each list joined. The record of an earlier release lacks a new key.
        """
        return {}

    def stage(self) -> None:
        """Do what has no effect on the host yet. Every kind stages before any applies."""

    def apply(self, record: Run) -> None:
        """Make the changes. Whatever is added to `record` must be saved before it is done."""

    def apply_last(self) -> None:
        """Make the changes that must wait until every kind has applied."""

    def finish_revert(self, undone: Run) -> None:
        """Do the part of a revert that no rollback could take back, once the host has passed its checks."""

    def after_commit(self) -> None:
        """Do what lies outside the transaction, once that is on record as finished."""

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        """Undo whatever the run got to do, each part of it within `attempt()`."""

    @classmethod
    def clear_scratch(cls, tree: Tree, run: Run) -> None:
        """Remove the run's temporary files, as far as possible."""

    @classmethod
    def preview_revert(cls, tree: Tree, run: Run) -> Dict[str, Any]:
        """Return this kind's keys of a snapshot's `undo`, from which the controller plans the revert."""
        return {}

    @classmethod
    def kept(cls, tree: Tree, run: Run) -> List[str]:
        """Return a sentence for each change that a revert leaves in place on purpose."""
        return []

    @classmethod
    def kept_by_rollback(cls, tree: Tree, run: Run) -> List[str]:
        """Return a sentence for each change that a rollback leaves in place on purpose."""
        return cls.kept(tree, run)

    @classmethod
    def describe_state(cls, tree: Tree, run: Run) -> List[str]:
        """Return lines that say how a failed rollback has left the host."""
        return []
