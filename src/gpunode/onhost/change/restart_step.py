"""The step that makes engines load their files."""

import contextlib
import json
from typing import Any, Dict, List

from ..encoding import without_mark
from ..engines import apis, services
from ..failure import Failure
from ..journal import history, swap
from ..journal.history import Entry, Run
from ..journal.journal import Journal
from ..system import go_json, states
from ..system.tree import Tree
from .file_step import validate
from .step import Attempt, Step

RECORDED_KEYS = ("unit", "socket", "seconds", "log", "loads", "how", "as_before", "unset")
DEFAULT = "default-runtime"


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
                {key: restart.get(key) for key in RECORDED_KEYS},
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
                starts.append(_activate(self.journal, dict(restart)))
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
                    lines.append(
                        f"{name} requires {entry['unit']} and has stopped; the next run will start it"
                    )
            if entry.get("loads"):
                loaded = ", ".join(entry["loads"])
                lines.append(
                    f"{entry['unit']} also loaded changes by others, which were not undone: {loaded}"
                )
        return lines


def _restart_as_before(journal: Journal, entry: Entry) -> None:
    unit = entry["unit"]
    is_untouched = services.invocation(unit) == entry["invocation"] and services.is_active(unit)
    if is_untouched and entry.get("how", "restart") == "restart":
        return  # It never loaded the change.
    try:
        services.confirm(_activate(journal, dict(entry, **entry.get("as_before", {}))))
    except Failure:
        if entry["was_up"]:  # Only then can it be expected to come up now.
            raise
    else:
        services.revive(entry.get("dependents", []))


def _activate(journal: Journal, restart: Dict[str, Any]) -> services.Start:
    """Restart or reload an engine, as a request or a journal's entry says.

    A reload may keep the old value of a key that has gone, and then goes through a stopgap file.
    `restart["unset"]` holds a JSON file's path, the values of its absent keys, and what makes it load.
    """
    unset = restart.get("unset") or {}
    files = [entry for run in journal.unfinished for entry in run["files"]]
    entries = [entry for entry in files if entry["named"] == unset.get("path")]
    live = apis.ask(restart["socket"]) if entries and services.is_active(restart["unit"]) else None
    if live and services.health_problem(restart, live):
        present = _values_in(journal, entries[-1])
        meant = {**unset["values"], **present, **unset.get("mends", {})}
        meant = {key: value for key, value in meant.items() if key not in unset.get("remove", [])}
        if meant != present and not _plain_reload_does(live, present, meant):
            return _through_stopgap(journal, restart, entries[-1], meant)
    return services.activate(restart)


def _plain_reload_does(live: Dict[str, Any], present: Dict[str, Any], meant: Dict[str, Any]) -> bool:
    """Return whether the file only leaves out a default that the daemon has, as after a usual apply."""
    return meant == {DEFAULT: live.get("default"), **present}


def _values_in(journal: Journal, entry: Entry) -> Dict[str, Any]:
    text = without_mark(journal.tree.text_or_empty(entry["path"])).strip()
    values = go_json.merged(json.loads(text or "{}", object_pairs_hook=go_json.Pairs))
    return {key: value for key, value in values.items() if value not in (None, "")}


def _through_stopgap(
    journal: Journal, restart: Dict[str, Any], entry: Entry, values: Dict[str, Any]
) -> services.Start:
    """Reload the engine on a file that spells out these values, and then put the real file back."""
    place = (journal.tree, entry["named"], entry["path"], entry["scratch"])
    stopgap = swap.Swap(*place, json.dumps(values, indent=4).encode(), None)
    made = stopgap.entry()
    # On record first, so that a run killed here leaves a file that rollback and revert know as ours.
    entry["after"].insert(0, stopgap.after)
    journal.state["written"][entry["path"]]["states"].insert(0, stopgap.after)
    journal.save()
    stopgap.stage()
    stopgap.commit()
    try:
        return services.activate(restart)
    finally:
        if states.at(journal.tree, entry["path"]) == stopgap.after:
            back = swap.Swap(*place, stopgap.old_content, None)
            back.stage()
            back.commit()
            swap.remove_new_directories(journal.tree, [made])
