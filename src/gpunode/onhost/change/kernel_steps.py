"""The steps for device nodes and for kernel modules, which bring device nodes of their own."""

import contextlib
import os
import re
import time
from typing import Any, Dict, List

from ..failure import Failure
from ..gpu import device_nodes, kernel_modules
from ..journal import history
from ..journal.history import Entry, Run
from ..journal.journal import Journal, boot_id
from ..system import commands, durable, selinux, states
from ..system.tree import Tree
from .step import Attempt, Step

LOAD_SECONDS, SETTLE_SECONDS = 120, 90


class Devices(Step):
    """Device nodes and links under /dev."""

    def prepare(self) -> None:
        """Survey the nodes again: the driver may have restarted, with other numbers, since the plan."""
        wanted = self.plan["devices"]
        self.actions: List[Dict[str, Any]] = []
        if wanted:
            found = device_nodes.collect(wanted["root"])
            due = device_nodes.steps(found, wanted["use_links"], char_links=True)
            self.actions = [action for action in due if action["path"] in wanted["paths"]]

    def record(self) -> Run:
        return {"devices": [_device_entry(self.tree, action) for action in self.actions]}

    def apply(self, record: Run) -> None:
        _make_devices(self.tree, self.actions)

    def finish_revert(self, undone: Run) -> None:
        for entry in _undoable_devices(self.tree, undone):
            _undo_device(entry)

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        for entry in _undoable_devices(journal.tree, run):
            with attempt():
                _undo_device(entry)

    @classmethod
    def clear_scratch(cls, tree: Tree, run: Run) -> None:
        """Remove what `device_nodes` staged in a process that has died."""
        for entry in run["devices"] if tree.live else []:
            with contextlib.suppress(OSError):
                for path in tree.glob(os.path.join(os.path.dirname(entry["path"]), ".gpunode-*")):
                    owner = re.fullmatch(r"\.gpunode-(\d+)", os.path.basename(path))
                    if owner and not os.path.exists("/proc/" + owner.group(1)):
                        durable.remove(path)

    @classmethod
    def preview_revert(cls, tree: Tree, run: Run) -> Dict[str, Any]:
        entries = _undoable_devices(tree, run)
        return {"devices": {entry["path"]: states.link_target(entry["before"]) for entry in entries}}

    @classmethod
    def describe_state(cls, tree: Tree, run: Run) -> List[str]:
        return [entry["path"] + " still has gpunode's change" for entry in _our_devices(tree, run)]


class Modules(Step):
    """Kernel modules to load."""

    def prepare(self) -> None:
        tree, reverted, owners = self.tree, self.work.reverted, self.plan["card_owners"]
        if set(_unloadable(tree, history.joined(reverted)) if reverted else []) != set(self.plan["unloads"]):
            raise Failure("the use of the kernel modules has changed since the plan was made; run again")
        names = self.plan["loads"] if tree.live else []
        if names and kernel_modules.card_owners(tree, list(owners)) != owners:
            raise Failure("a GPU has changed its kernel driver since the plan was made; run again")
        absent = [name for name in names if not _instance(tree, name)]
        self.entries: List[Entry] = [{"name": name, "boot": boot_id(tree), "instance": 0} for name in absent]

    def record(self) -> Run:
        return {"modules": self.entries}

    def apply(self, record: Run) -> None:
        """Load each module and make its nodes. Only the loaded module tells which, so record them now."""
        if not self.entries:
            return
        unrelated, known = self._missing_nodes(), set(_driver_paths(self.tree))
        for entry in self.entries:
            self._load(entry)
            actions = [action for action in self._missing_nodes() if action not in unrelated]
            added = [_device_entry(self.tree, action) for action in actions]
            known.update(action["path"] for action in actions)
            # What a udev rule made for the module must go with it too: nothing else removes it.
            for path in sorted(set(_driver_paths(self.tree)) - known):
                added.append(_entry(self.tree, path, states.ABSENT, states.at(self.tree, path)))
                known.add(path)
            record["devices"] += [dict(device, module=entry["name"]) for device in added]
            self.journal.save()
            _make_devices(self.tree, actions)

    def _missing_nodes(self) -> List[Dict[str, Any]]:
        found = device_nodes.collect("")
        return device_nodes.steps(found, use_links=False, char_links=self.plan["char_links"])

    def _load(self, entry: Entry) -> None:
        outcome = commands.run(["modprobe", entry["name"].replace("_", "-")], LOAD_SECONDS)
        entry["instance"] = _instance(self.tree, entry["name"])
        _wait_for_udev(self.tree)
        if outcome.status != 0 or not entry["instance"]:
            problem = "the module is still not loaded" if outcome.status == 0 else outcome.stderr_tail()
            raise Failure(f"modprobe {entry['name']} failed: {problem}")

    def finish_revert(self, undone: Run) -> None:
        _unload(self.tree, undone)

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        with attempt():
            _unload(journal.tree, run)

    @classmethod
    def preview_revert(cls, tree: Tree, run: Run) -> Dict[str, Any]:
        return {"unloads": _unloadable(tree, run)}

    @classmethod
    def kept(cls, tree: Tree, run: Run) -> List[str]:
        names = [] if _unloadable(tree, run) else _our_modules(tree, run)
        return [
            f"The module {name} is in use, so it stays loaded and keeps its device nodes." for name in names
        ]

    @classmethod
    def describe_state(cls, tree: Tree, run: Run) -> List[str]:
        return [name + " is still loaded" for name in _unloadable(tree, run)]


def _make_devices(tree: Tree, actions: List[Dict[str, Any]]) -> None:
    for action in actions:
        device_nodes.run(action)
    selinux.label(tree, [action["path"] for action in actions if action["action"] == "node"])


def _device_entry(tree: Tree, action: Dict[str, Any]) -> Entry:
    after = states.ABSENT
    if action["action"] == "link":
        after = states.LINK + action["target"]
    elif action["action"] == "node":
        after = states.of_node(action["major"], action["minor"])
    return _entry(tree, action["path"], states.at(tree, action["path"]), after)


def _entry(tree: Tree, path: str, before: str, after: str) -> Entry:
    return {"path": path, "before": before, "after": [after], "edited_between": False, "boot": boot_id(tree)}


def _driver_paths(tree: Tree) -> List[str]:
    """Return the NVIDIA device nodes that exist, and the links to them in /dev/char."""
    nodes = list(device_nodes.numbers_of(tree.glob("/dev/nvidia*") + tree.glob("/dev/nvidia*/*")))
    return nodes + [link for link in tree.glob("/dev/char/*") if os.path.realpath(link) in nodes]


def _wait_for_udev(tree: Tree) -> None:
    """Let what udev starts for a new module finish. It could bring nodes back after a rollback."""
    if not tree.exists("/run/udev/control"):
        return
    deadline = time.monotonic() + SETTLE_SECONDS
    commands.run(["udevadm", "settle"], SETTLE_SECONDS)
    jobs = ["systemctl", "list-jobs", "--no-legend", "gpunode-devices.service"]
    while time.monotonic() < deadline and commands.run(jobs).output:
        time.sleep(0.2)


def _our_devices(tree: Tree, run: Run) -> List[Entry]:
    """Return the entries that are as the run left them. A node with stale numbers is not worth restoring."""

    def is_ours(entry: Entry) -> bool:
        now = states.at(tree, entry["path"])
        # After a reboot, the driver or udev may be what made a node, or a link in /dev/char.
        only_we_make = now.startswith(states.LINK) and not entry["path"].startswith("/dev/char/")
        is_as_left = now in entry["after"] and now != entry["before"]
        return is_as_left and (only_we_make or entry["boot"] == boot_id(tree))

    entries = run["devices"] if tree.live else []
    return [entry for entry in entries if not entry["before"].startswith(states.NODE) and is_ours(entry)]


def _undoable_devices(tree: Tree, run: Run) -> List[Entry]:
    """Return the entries to undo. The nodes that came with a module stay for as long as the module does."""
    leaving = _unloadable(tree, run)
    return [
        entry
        for entry in _our_devices(tree, run)
        if "module" not in entry or entry["module"] in leaving or not _instance(tree, entry["module"])
    ]


def _undo_device(entry: Entry) -> None:
    device_nodes.run({"action": "remove", "path": entry["path"]})
    target = states.link_target(entry["before"])
    if target:
        device_nodes.run({"action": "link", "path": entry["path"], "target": target})


def _instance(tree: Tree, name: str) -> int:
    """Return a number that tells one loading of a module from the next, or 0 while it is not loaded."""
    status = tree.status("/sys/module/" + name)
    return status.st_ino if status else 0


def _our_modules(tree: Tree, run: Run) -> List[str]:
    """Return the modules that are still loaded by the run, last first. A killed run may lack the instance."""
    return [
        entry["name"]
        for entry in reversed(run["modules"])
        if tree.live and entry["boot"] == boot_id(tree) and _instance(tree, entry["name"])
        if entry["instance"] in (0, _instance(tree, entry["name"]))
    ]


def _container_has_gpus(tree: Tree) -> bool:
    """Return whether a container has the nodes. It counts on the driver even with none of them open."""
    proc, own = tree.locate("/proc"), os.stat(tree.locate("/dev")).st_dev
    for pid in filter(str.isdigit, os.listdir(proc)):
        with contextlib.suppress(OSError):
            if os.lstat(f"{proc}/{pid}/root/dev/nvidiactl").st_dev != own:
                return True
    return False


def _unloadable(tree: Tree, run: Run) -> List[str]:
    """Return all the modules that are still the run's, or none while any of them is in use."""
    names = _our_modules(tree, run)
    for name, module in kernel_modules.loaded(tree).items() if names else []:
        is_starting = tree.text_or_empty(f"/sys/module/{name}/initstate").startswith("coming")
        if name in names and (module["users"] or is_starting or set(module["holders"]) - set(names)):
            return []
    return [] if names and _container_has_gpus(tree) else names


def _unload(tree: Tree, run: Run) -> None:
    """Unload the run's modules with rmmod, which takes no other along and fails for a module in use."""
    for name in _unloadable(tree, run):
        outcome = commands.run(["rmmod", name], LOAD_SECONDS)
        if outcome.status != 0 and name in _unloadable(tree, run):
            raise Failure(f"rmmod {name} failed: {outcome.stderr_tail()}")
