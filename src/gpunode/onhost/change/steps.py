"""The kinds of change that a transaction makes, and the order of their work.

A new kind is a `Step` here, and in each of the three lists at the end. The larger kinds have their own files.
"""

import contextlib
import os
from typing import Any, Dict, List, Tuple, Type

from ..containers import reload_risk
from ..engines import services
from ..failure import Failure
from ..journal.history import Entry, Run
from ..journal.journal import Journal, boot_id
from ..system import commands, selinux
from ..system.tree import Tree
from . import pod_restarts
from .file_step import Files
from .kernel_steps import Devices, Modules
from .restart_step import Restarts
from .step import Attempt, Step

FABRIC_MANAGER = "nvidia-fabricmanager.service"
POLICY_SECONDS = 300  # setsebool -P may compile the whole policy.


class KernelValues(Step):
    """Sysctls and SELinux booleans."""

    @classmethod
    def read(cls, tree: Tree, path: str) -> str:
        """Return the value, or "" if it cannot be read. A boolean's file goes on with its pending value."""
        return "".join(tree.text_or_empty(path).split()[:1])

    @classmethod
    def write(cls, tree: Tree, path: str, value: str) -> None:
        if path.startswith(selinux.BOOLEANS):
            outcome = commands.run(["setsebool", "-P", os.path.basename(path), value], POLICY_SECONDS)
            if outcome.status != 0:
                raise Failure(f"setsebool {os.path.basename(path)} failed: {outcome.stderr_tail()}")
        else:
            try:
                with open(tree.locate(path), "w") as file:
                    file.write(value + "\n")
            except OSError as error:
                raise Failure(f"{path} cannot be set to {value}: {error.strerror}") from error

    @classmethod
    def _set(cls, tree: Tree, path: str, value: str) -> None:
        cls.write(tree, path, value)
        if cls.read(tree, path) != value:
            raise Failure(f"{path} did not accept the value {value}")

    def prepare(self) -> None:
        self.entries: List[Entry] = []
        for change in self.plan["settings"] if self.tree.live else []:
            path, seen = change["path"], change["seen"]
            if self.read(self.tree, path) != seen:
                raise Failure(f"{path} has changed since the plan was made; run again")
            entry = {"path": path, "before": seen, "after": [change["value"]], "edited_between": False}
            self.entries.append(entry)

    def record(self) -> Run:
        return {"settings": self.entries}

    def apply(self, record: Run) -> None:
        """Raise a limit before the restarts, and revert it after them, since an engine may need it."""
        for entry in [] if self.work.reverted else self.entries:
            self._set(self.tree, entry["path"], entry["after"][0])

    def apply_last(self) -> None:
        for entry in self.entries if self.work.reverted else []:
            self._set(self.tree, entry["path"], entry["after"][0])

    @classmethod
    def _undoable(cls, tree: Tree, run: Run) -> List[Entry]:
        """Return the values that are as the run left them. Each was made to last, so also after a reboot."""
        return [
            entry
            for entry in run["settings"]
            if tree.live and cls.read(tree, entry["path"]) in set(entry["after"]) - {entry["before"]}
        ]

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        for entry in cls._undoable(journal.tree, run):
            with attempt():
                cls._set(journal.tree, entry["path"], entry["before"])

    @classmethod
    def preview_revert(cls, tree: Tree, run: Run) -> Dict[str, Any]:
        old_values = {entry["path"]: entry["before"] for entry in cls._undoable(tree, run)}
        return {"settings": {path: [cls.read(tree, path), old] for path, old in old_values.items()}}

    @classmethod
    def kept(cls, tree: Tree, run: Run) -> List[str]:
        if not tree.live:
            sentence = "The SELinux boolean {0} stays set. On the booted host, run `setsebool -P {0} {1}`."
            return [
                sentence.format(os.path.basename(entry["path"]), entry["before"])
                for entry in run["settings"]
                if entry["path"].startswith(selinux.BOOLEANS)
            ]
        values = [(entry, cls.read(tree, entry["path"])) for entry in run["settings"]]
        return [
            f"Someone else has set {entry['path']} to {value}, so gpunode left it alone."
            for entry, value in values
            if value not in ("", entry["before"], *entry["after"])
        ]

    @classmethod
    def describe_state(cls, tree: Tree, run: Run) -> List[str]:
        line = "{path} still has gpunode's change; before, it was {before}"
        return [line.format(**entry) for entry in cls._undoable(tree, run)]


class UnitStarts(Step):
    """Units to start. systemd reads a unit that is new to it without a reload."""

    def record(self) -> Run:
        return {"starts": self.plan["starts"]}

    def apply(self, record: Run) -> None:
        for unit in self.plan["starts"]:
            services.systemctl("start", "--", unit)

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        for unit in run["starts"]:
            with attempt():
                if unit not in cls._left_running(journal.tree, run):
                    services.stop(unit)

    @staticmethod
    def _left_running(tree: Tree, run: Run) -> List[str]:
        """Return the units that a rollback must not stop.

        Waiting jobs begin as soon as the fabric is up, and an interrupted run may be days old.
        """
        with contextlib.suppress(Failure):  # In doubt, it runs.
            if not (tree.live and FABRIC_MANAGER in run["starts"] and services.is_active(FABRIC_MANAGER)):
                return []
        return [FABRIC_MANAGER]

    @classmethod
    def kept_by_rollback(cls, tree: Tree, run: Run) -> List[str]:
        sentence = "{} stays running, since stopping it can end jobs on the GPUs."
        return [sentence.format(unit) for unit in cls._left_running(tree, run)]

    @classmethod
    def preview_revert(cls, tree: Tree, run: Run) -> Dict[str, Any]:
        return {"stops": [unit for unit in run["starts"] if tree.live and services.is_active(unit)]}


class UnitStops(Step):
    """Units to stop, before their files change."""

    def record(self) -> Run:
        return {"stops": self.plan["stops"]}

    def apply(self, record: Run) -> None:
        for unit in self.plan["stops"]:
            services.stop(unit)

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        for unit in run["stops"]:
            with attempt():
                services.systemctl("start", "--", unit)

    @classmethod
    def preview_revert(cls, tree: Tree, run: Run) -> Dict[str, Any]:
        return {"starts": [unit for unit in run["stops"] if tree.live and not services.is_active(unit)]}


class SystemdReload(Step):
    """`systemctl daemon-reload`. It stays owed while it would take GPUs from running containers."""

    def record(self) -> Run:
        return {"reloaded": False, "owed_reload_before": self.journal.state["owed_reload"]}

    def apply(self, record: Run) -> None:
        mode = self.plan["reload"]
        if mode == "forced" or (mode == "if-safe" and not reload_risk.containers_at_risk(self.tree)):
            record["reloaded"] = True
            self.journal.save()
            services.systemctl("daemon-reload")

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        journal.state["owed_reload"] = run["owed_reload_before"]
        if run["reloaded"]:
            journal.state["owed_reload"] = boot_id(journal.tree)
            with attempt():
                if not reload_risk.containers_at_risk(journal.tree):
                    services.systemctl("daemon-reload")
                    journal.state["owed_reload"] = ""


class ContainerRestarts(Step):
    """Containers to restart. No rollback would give one its GPUs back, so they come after the transaction."""

    def after_commit(self) -> None:
        pod_restarts.restart_cut_off(
            self.tree, self.plan["container_restarts"], self.plan["reload"] == "forced"
        )


Kinds = Tuple[Type[Step], ...]

# fmt: off
# Every kind, in the order of a run's record and of messages.
KINDS: Kinds = (
    Files, Devices, KernelValues, Modules, Restarts, UnitStarts, UnitStops, SystemdReload, ContainerRestarts,
)
APPLY_ORDER: Kinds = (
    UnitStops, Files, KernelValues, Devices, Modules, Restarts, SystemdReload, UnitStarts, ContainerRestarts,
)
# Kernel values come after the restarts, since an engine may not start under the old limits.
ROLLBACK_ORDER: Kinds = (
    ContainerRestarts, UnitStarts, Files, SystemdReload, Devices, Restarts, KernelValues, Modules, UnitStops,
)
# fmt: on
