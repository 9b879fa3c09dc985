"""Carries out a plan: the host ends in the new state, or back in the old one."""

import contextlib
import time
from typing import Any, Dict, List

from ..containers import reload_risk
from ..engines import services, validators
from ..failure import UNFINISHED, Failure, describe
from ..gpu import device_nodes
from ..journal import history, journal, swap
from ..journal.change_times import changed_at
from ..journal.history import Entry, Run
from ..system.tree import Tree
from ..verify.container_check import clear_abandoned
from . import (
    activation,
    device_changes,
    module_changes,
    pod_restarts,
    rehearse,
    revert,
    rollback,
    setting_changes,
)
from .health_gate import HealthGate


def apply(tree: Tree, plan: Dict[str, Any], probe: str) -> List[Dict[str, Any]]:
    """Returns the container checks that followed the change. Raises `Failure` if it did not stay."""
    with journal.locked(tree) as book:
        if plan["revision"] != book.state["revision"]:
            raise Failure("another run has changed this host since the plan was made; run again")
        checks = _Transaction(book, plan, probe).run()
        # Outside the transaction, because no rollback would give a container its access back.
        pod_restarts.restart_cut_off(tree, plan["container_restarts"])
        return checks


class _Transaction:
    def __init__(self, book: journal.Journal, plan: Dict[str, Any], probe: str) -> None:
        self.book, self.tree, self.plan = book, book.tree, plan
        self.examiner = HealthGate(self.tree, plan, probe)
        self.reverted = [one for one in book.state["runs"] if one["number"] in plan["reverts"]]
        self.swaps = rehearse.swaps_of(self.tree, self.reverted, plan)
        if len({one.path for one in self.swaps}) < len(self.swaps):
            raise Failure("through links, two of the files to change are one file")
        self._refuse_changed_inputs()
        self._refuse_unplanned_unloads()
        self.dependents = {one["unit"]: services.dependents(one["unit"]) for one in plan["restarts"]}
        self.unfinished_restarts = history.joined(book.unfinished)["restarts"] if book.unfinished else []
        self.device_steps = device_changes.steps(plan["devices"])
        self.settings = setting_changes.entries(self.tree, plan["settings"])
        self.modules = module_changes.entries(self.tree, plan["loads"], plan["card_owners"])

    def run(self) -> List[Dict[str, Any]]:
        for order in self.plan["restarts"]:
            rehearse.refuse_failing_start(self.tree, order, self.swaps)
        record = self._record()
        self._clear_scratch()
        owed_reload = journal.boot_id(self.tree) if self.plan["reload"] else record["owed_reload_before"]
        self.book.begin(record, self.swaps, owed_reload)
        try:
            self._change_files()
            # A limit is raised before the restarts and put back after them, since an engine may need it.
            self._set_values([] if self.reverted else self.settings)
            for step in self.device_steps:
                device_nodes.run(step)
            for module in self.modules:
                self._load(record, module)
            starts = self._activate(record)
            self._set_values(self.settings if self.reverted else [])
            checks = self.examiner.after_change([record] if self.reverted else self.book.unfinished, starts)
        except Exception as error:
            raise rollback.roll_back(self.book, describe(error), self.examiner.after_rollback) from error
        try:
            self._finish(record)
        except (Failure, OSError) as error:
            raise Failure(
                "The change was made and works, but is not on record as finished: {}. "
                "The next run finishes it.".format(error),
                UNFINISHED,
            ) from error
        return checks

    def _refuse_changed_inputs(self) -> None:
        """The engines' other files: the plan rests on them, and a restart would load them."""
        for path, changed in self.plan["stamps"].items():
            if changed_at(self.tree, self.book.state["written"], path) != changed:
                raise swap.stale(path)

    def _refuse_unplanned_unloads(self) -> None:
        loads = history.joined(self.reverted)["modules"] if self.reverted else []
        if set(module_changes.undoable(self.tree, loads)) != set(self.plan["unloads"]):
            raise Failure("the use of the kernel modules has changed since the plan was made; run again")

    def _clear_scratch(self) -> None:
        """What cannot be removed must not stop a run, which may be the one that brings the engine back."""
        for unfinished in self.book.unfinished:
            for entry in unfinished["files"]:
                with contextlib.suppress(OSError):
                    swap.clear_scratch(self.tree, entry)
            for entry in unfinished["devices"] if self.tree.live else []:
                with contextlib.suppress(OSError):
                    device_changes.clear_scratch(self.tree, entry)
        if self.tree.live:
            clear_abandoned()

    def _record(self) -> Run:
        stopped = {one["unit"]: one.get("dependents", []) for one in self.unfinished_restarts}
        restarts = [
            dict(
                {
                    key: order[key]
                    for key in ("unit", "socket", "seconds", "log", "loads", "how", "as_before", "unset")
                },
                without_cri=order.get("without_cri", False),
                invocation=services.invocation(order["unit"]),
                was_up=services.is_active(order["unit"]),
                dependents=sorted({*self.dependents[order["unit"]], *stopped.get(order["unit"], [])}),
            )
            for order in self.plan["restarts"]
        ]
        return {
            "started": time.time(),
            "batch": self.plan["batch"],
            "open": True,
            "reverts": self.plan["reverts"],
            "files": [revert.with_boot(self.tree, one.entry()) for one in self.swaps],
            "devices": [device_changes.entry(self.tree, step) for step in self.device_steps],
            "settings": self.settings,
            "modules": self.modules,
            "restarts": restarts,
            "starts": self.plan["starts"],
            "stops": self.plan["stops"],
            "reloaded": False,
            "owed_reload_before": self.book.state["owed_reload"],
            "baseline": self.examiner.baseline(),
        }

    def _change_files(self) -> None:
        for one in self.swaps:
            one.stage()
        for one in self.swaps:
            _validate(self.tree, one.validator, one.named)
        for unit in self.plan["stops"]:
            services.stop(unit)
        for one in self.swaps:
            one.keep_old()
            one.commit()

    def _set_values(self, entries: List[Entry]) -> None:
        for entry in entries:
            setting_changes.put(self.tree, entry["path"], entry["after"][0])

    def _load(self, record: Run, module: Entry) -> None:
        """Only the loaded module tells which nodes it needs, so those go on record now."""

        def lacking() -> List[Dict[str, Any]]:
            found = device_nodes.survey("")
            return device_nodes.steps(found, use_links=False, char_links=self.plan["char_links"])

        unrelated = lacking()
        module_changes.load(self.tree, module)
        steps = [step for step in lacking() if step not in unrelated]
        record["devices"] += [
            dict(device_changes.entry(self.tree, one), module=module["name"]) for one in steps
        ]
        self.book.save()
        for step in steps:
            device_nodes.run(step)

    def _activate(self, record: Run) -> List[services.Start]:
        for order in self.plan["restarts"]:
            _validate(self.tree, order["validator"], "the configuration of " + order["unit"])
        starts = self._activate_engines(record)
        self._revive_dependents()
        reload = self.plan["reload"]
        if reload == "forced" or (reload == "if-safe" and not reload_risk.containers_at_risk(self.tree)):
            record["reloaded"] = True
            self.book.save()
            services.systemctl("daemon-reload")
        # systemd reads a unit that is new to it without a reload.
        for unit in self.plan["starts"]:
            services.systemctl("start", "--", unit)
        return starts

    def _activate_engines(self, record: Run) -> List[services.Start]:
        """systemd itself restarts an engine that requires an earlier one."""
        starts: List[services.Start] = []
        taken_along: List[str] = []
        for order, before in zip(self.plan["restarts"], record["restarts"]):
            if order["unit"] in taken_along:
                starts.append(services.await_restart(order, before["invocation"], starts[0].asked_at))
            else:
                starts.append(activation.activate(self.book, order))
            if starts[-1].invocation != before["invocation"]:
                taken_along += self.dependents[order["unit"]]
        return starts

    def _revive_dependents(self) -> None:
        """Starts the services, such as a kubelet, that went down with an engine in an unfinished run."""
        for order in self.unfinished_restarts if self.tree.live else []:
            if services.is_active(order["unit"]):
                services.revive(order.get("dependents", []))

    def _finish(self, record: Run) -> None:
        self._clear_scratch()
        if self.reverted:
            undone = history.joined(self.reverted)
            for entry in module_changes.undoable_devices(self.tree, undone):
                device_changes.undo(entry)
            module_changes.unload(self.tree, undone["modules"])
            for entry in reversed(undone["files"]):
                swap.remove_new_directories(self.tree, entry)
            runs = [one for one in self.book.finished if one["number"] not in self.plan["reverts"]]
        else:
            # An interrupted run that it finishes is reverted with the kind nodes that this one changes.
            finished = dict(history.joined(self.book.unfinished), open=False, batch=record["batch"])
            runs = [*self.book.finished, finished]
        self.book.end(
            runs,
            owed_reload="" if record["reloaded"] else self.book.state["owed_reload"],
            had_gpus=self.book.state["had_gpus"] or self.plan["has_gpus"],
        )


def _validate(tree: Tree, command: List[str], what: str) -> None:
    words = validators.objection(tree, command) if command else ""
    if words:
        program = command[1] if command[0] == validators.AS_UNIT else command[0]
        raise Failure("{} rejects {}: {}".format(program, what, words))
