"""Applies a plan: the host ends in the new state, or back in the old one."""

import time
from typing import Any, Dict, List

from ..failure import UNFINISHED, Failure, describe
from ..journal import history, logbook
from ..journal.history import Run
from ..journal.journal import Journal, boot_id, locked
from ..protocol import PlanRequest
from ..system.tree import Tree
from ..verify import container_check, directories
from . import rehearse, rollback, uninstall
from .file_step import Files, swaps_of
from .health_gate import HealthGate
from .kernel_steps import Devices
from .step import Work
from .steps import APPLY_ORDER, KINDS


def apply(tree: Tree, plan: PlanRequest, probe: str) -> List[Dict[str, Any]]:
    """Apply the plan, and return the container checks that followed. Raise `Failure` if it did not stay."""
    with locked(tree) as journal:
        if plan["revision"] != journal.state["revision"]:
            raise Failure("another run has changed this host since the plan was made; run again")
        return _Transaction(journal, plan, probe).run()


class _Transaction:
    def __init__(self, journal: Journal, plan: PlanRequest, probe: str) -> None:
        self.journal, self.tree, self.plan = journal, journal.tree, plan
        self.health_gate = HealthGate(self.tree, plan, probe)
        reverted = uninstall.with_numbers(self.tree, journal.state["runs"], plan["reverts"])
        self.work = Work(journal, plan, reverted, swaps_of(self.tree, reverted, plan))
        self.steps = {kind: kind(self.work) for kind in KINDS}

    def run(self) -> List[Dict[str, Any]]:
        for kind in KINDS:
            self.steps[kind].prepare()
        for restart in self.plan["restarts"]:
            rehearse.refuse_failing_start(self.tree, restart, self.work.swaps)
        record = self._record()
        self._clear_scratch()
        owed_reload = boot_id(self.tree) if self.plan["reload"] else record["owed_reload_before"]
        entries = logbook.opened(self.journal, record, self.plan["origin"])
        entries[-1].update(self._changes(record))
        self.journal.begin(record, self.work.swaps, owed_reload, entries)
        try:
            self._apply(record)
            unchecked = [record] if self.work.reverted else self.journal.unfinished
            checks = self.health_gate.after_change(unchecked, self.work.engine_starts)
        except Exception as error:
            failure = rollback.roll_back(self.journal, describe(error), self.health_gate.after_rollback)
            if self.health_gate.engines_tried:
                container_check.remove_abandoned(self.health_gate.engines_tried)
            raise failure from error
        try:
            self._finish(record)
        except (Failure, OSError) as error:
            logbook.publish(self.journal)
            raise Failure(
                f"The change was made and works, but gpunode could not record it as finished: {error}. "
                "The next run finishes it.",
                UNFINISHED,
            ) from error
        logbook.publish(self.journal)
        for kind in APPLY_ORDER:
            self.steps[kind].after_commit()
        return checks

    def _record(self) -> Run:
        changes = {key: value for kind in KINDS for key, value in self.steps[kind].record().items()}
        return {
            "started": time.time(),
            "batch": self.plan["batch"],
            "open": True,
            "reverts": self.plan["reverts"],
            **changes,
            "baseline": self.health_gate.baseline(),
        }

    def _changes(self, record: Run) -> logbook.Entry:
        """Return the changes for the history: the record's, and those that no rollback needs to know of."""
        changes = logbook.changes_of(record)
        if self.work.reverted:
            changes["devices"] += Devices.preview_revert(self.tree, history.joined(self.work.reverted))[
                "devices"
            ]
        changes["other"] += ["unload the module " + name for name in self.plan["unloads"]]
        changes["other"] += ["restart the container " + name for name in self.plan["container_restarts"]]
        return changes

    def _clear_scratch(self) -> None:
        """Remove temporary files. One that stays must not stop this run, which may bring the engine back."""
        for run in self.journal.unfinished:
            for kind in KINDS:
                kind.clear_scratch(self.tree, run)
        if self.tree.live:
            directories.clear_abandoned()

    def _apply(self, record: Run) -> None:
        steps = [self.steps[kind] for kind in APPLY_ORDER]
        for step in steps:
            step.stage()
        for step in steps:
            step.apply(record)
        for step in steps:
            step.apply_last()

    def _finish(self, record: Run) -> None:
        self._clear_scratch()
        settles = len(self.journal.unfinished) > 1
        entries = logbook.closed(self.journal, logbook.DONE, settles=settles, **self._changes(record))
        if self.work.reverted:
            undone = history.joined(self.work.reverted)
            # The emptied directories go last, once nothing else can fail.
            for kind in sorted(KINDS, key=lambda kind: kind is Files):
                self.steps[kind].finish_revert(undone)
            runs = history.without(self.journal.finished, self.work.reverted)
        else:
            # An interrupted run that it finishes is reverted with the kind nodes that this one changes.
            finished = dict(history.joined(self.journal.unfinished), open=False, batch=record["batch"])
            runs = [*self.journal.finished, finished]
        self.journal.end(
            runs,
            entries=entries,
            owed_reload="" if record["reloaded"] else self.journal.state["owed_reload"],
            had_gpus=self.journal.state["had_gpus"] or self.plan["has_gpus"],
        )
