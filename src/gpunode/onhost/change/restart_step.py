"""The step that makes engines load their files."""

import contextlib
from typing import Any, Dict, List

from ..engines import services
from ..failure import Failure
from ..journal import history
from ..journal.history import Entry, Run
from ..journal.journal import Journal
from ..system.tree import Tree
from . import activation
from .file_step import validate
from .step import Attempt, Step


class Restarts(Step):
    """Engines to restart or reload, and the services that go down with them."""

    def prepare(self) -> None:
        self.restarts, unfinished = self.plan["restarts"], self.journal.unfinished
        self.dependents = {restart["unit"]: services.dependents(restart["unit"]) for restart in self.restarts}
        self.interrupted: List[Entry] = history.joined(unfinished)["restarts"] if unfinished else []

    def record(self) -> Run:
        stopped = {entry["unit"]: entry.get("dependents", []) for entry in self.interrupted}
        entries = [
            dict(
                {
                    key: restart.get(key)
                    for key in ("unit", "socket", "seconds", "log", "loads", "how", "as_before", "unset")
                },
                without_cri=restart.get("without_cri", False),
                invocation=services.invocation(restart["unit"]),
                was_up=services.is_active(restart["unit"]),
                dependents=sorted({*self.dependents[restart["unit"]], *stopped.get(restart["unit"], [])}),
            )
            for restart in self.restarts
        ]
        return {"restarts": entries}

    def apply(self, record: Run) -> None:
        for restart in self.restarts:
            validate(self.tree, restart["validator"], "the configuration of " + restart["unit"])
        starts = self.work.engine_starts
        taken_along: List[str] = []  # systemd itself restarts an engine that requires an earlier one.
        for restart, before in zip(self.restarts, record["restarts"]):
            if restart["unit"] in taken_along:
                starts.append(services.await_restart(dict(restart), before["invocation"], starts[0].asked_at))
            else:
                starts.append(activation.activate(self.journal, dict(restart)))
            if starts[-1].invocation != before["invocation"]:
                taken_along += self.dependents[restart["unit"]]
        # A service such as the kubelet may have gone down with an engine in an interrupted run.
        for entry in self.interrupted if self.tree.live else []:
            if services.is_active(entry["unit"]):
                services.revive(entry.get("dependents", []))

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        for entry in run["restarts"]:
            with attempt():
                _restart_as_before(journal, entry)

    @classmethod
    def preview_revert(cls, tree: Tree, run: Run) -> Dict[str, Any]:
        return {"restarts": {entry["unit"]: entry["invocation"] for entry in run["restarts"]}}

    @classmethod
    def describe_state(cls, tree: Tree, run: Run) -> List[str]:
        lines = []
        for entry in run["restarts"] if tree.live else []:
            with contextlib.suppress(Failure):
                lines.append(f"{entry['unit']} is {services.condition(entry)}")
                for name in services.down(entry.get("dependents", [])):
                    lines.append(f"{name} requires it and has stopped; the next run starts it")
            if entry.get("loads"):
                loaded = ", ".join(entry["loads"])
                lines.append("It also loaded others' changes, which were not undone: " + loaded)
        return lines


def _restart_as_before(journal: Journal, entry: Entry) -> None:
    unit = entry["unit"]
    is_untouched = services.invocation(unit) == entry["invocation"] and services.is_active(unit)
    if is_untouched and entry.get("how", "restart") == "restart":
        return  # It never loaded the change.
    try:
        services.confirm(activation.activate(journal, dict(entry, **entry.get("as_before", {}))))
    except Failure:
        if entry["was_up"]:  # Only then can it be expected to come up now.
            raise
    else:
        services.revive(entry.get("dependents", []))
