"""What each run changed, and the files as they were before it. One file, so that each update is atomic."""

import contextlib
import json
import os
import re
from typing import Any, Dict, Iterator, List, Optional

from ..engines import services
from ..failure import Failure
from ..system import durable, states
from ..system.tree import Tree
from . import change_times, history, k0s_upgrade, lock
from .history import Entry, Run
from .swap import Swap

FORMAT = 1
DIRECTORY = "/var/lib/gpunode"
STATE = DIRECTORY + "/journal.json"
BACKUPS = DIRECTORY + "/backups"

_CHANGE = {"path": str, "before": str, "after": [str], "edited_between": bool}
_RUN = {
    "number": int,
    "started": float,
    "open": bool,
    "reverts": [int],
    "files": [dict(_CHANGE, named=str, scratch=str, backup=str, attributes=object, new_folders=[str])],
    "devices": [dict(_CHANGE, boot=str)],
    "restarts": [{"unit": str, "invocation": str, "was_up": bool}],
    "starts": [str],
    "stops": [str],
    "reloaded": bool,
    "owed_reload_before": str,
    "baseline": {"host_gpus": [str], "containers": dict, "new_default_of": [str]},
}
_MODULE = {"name": str, "boot": str, "instance": int}
# Of the history, which `logbook` explains. An entry for the run of an earlier release has no more.
ENTRY = {
    **dict.fromkeys(("id", "kind", "outcome"), str),
    **{key: [str] for key in ("files", "restarts", "devices", "other", "undoes")},
    "started": float,
    "undoes_merged": bool,
    "settles": bool,
}
_SHAPE = {
    "revision": int,
    "had_gpus": bool,
    "owed_reload": str,
    "process": list,
    "runs": [_RUN],
    "written": dict,
}
_CURRENT_SNAP = re.compile(r"(/var/snap/[^/]+/)current/")


def _start_time(tree: Tree, pid: int) -> str:
    fields = tree.text_or_empty(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return "" if fields[:1] == ["Z"] else "".join(fields[19:20])


def boot_id(tree: Tree) -> str:
    """Return an id that changes at each boot. It has PID 1's start, since a container shares its host's."""
    return tree.text_or_empty("/proc/sys/kernel/random/boot_id").strip() + "/" + _start_time(tree, 1)


def _process(tree: Tree, pid: int) -> List[Any]:
    return [pid, _start_time(tree, pid), boot_id(tree)]


def check_shape(value: Any, shape: Any, where: str) -> None:
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, kind):
        raise ValueError(f"{where} is missing or of the wrong type")
    if isinstance(shape, list):
        for item in value:
            check_shape(item, shape[0], where)
    elif isinstance(shape, dict):
        for key, inner in shape.items():
            check_shape(value.get(key), inner, key)


def read(tree: Tree) -> Dict[str, Any]:
    """Return the journal's content, which is empty before the first run. Raise `Failure` if it is damaged."""
    try:
        state: Dict[str, Any] = json.loads(tree.read(STATE).decode())
        check_shape(state, {"format": int}, "its content")
        if state["format"] > FORMAT:
            raise Failure(
                f"{STATE} has format {state['format']}, which a newer gpunode wrote; upgrade gpunode"
            )
        check_shape(state, _SHAPE, "")
        check_shape(state.setdefault("entries", []), [dict(ENTRY, number=int)], "entries")
        for run in state["runs"]:
            # The records of earlier releases lack these two.
            check_shape(run.setdefault("settings", []), [_CHANGE], "settings")
            check_shape(run.setdefault("modules", []), [_MODULE], "modules")
        for entry in (entry for run in state["runs"] for entry in run["files"]):
            _follow_snap_refreshes(tree, entry)
            k0s_upgrade.follow_conversion(tree, entry)
        _complete_boot_ids(tree, state)
    except (FileNotFoundError, NotADirectoryError):
        empty: Dict[str, Any] = {"process": [], "runs": [], "written": {}, "entries": []}
        return dict(empty, format=FORMAT, revision=0, had_gpus=False, owed_reload="")
    except PermissionError:
        raise Failure("root has changed this tree, and only root can read " + STATE) from None
    except (OSError, ValueError, RecursionError) as error:
        raise Failure(
            f"{STATE} cannot be read ({error}). To continue, move the whole of {DIRECTORY} aside. "
            "That keeps the backups, but earlier runs can then no longer be reverted"
        ) from error
    return state


def is_at_work(tree: Tree, state: Dict[str, Any]) -> bool:
    """Return whether a transaction is running. Trying the lock would tell too, but could get in its way."""
    process = state["process"]
    return tree.live and bool(process) and process == _process(tree, process[0])


def summary(tree: Tree, state: Dict[str, Any]) -> Dict[str, Any]:
    """Return the journal as a snapshot shows it."""
    result = {key: state[key] for key in ("revision", "had_gpus", "owed_reload")}
    result["rolled_back"] = str(state.get("rolled_back", ""))
    unfinished = [run for run in state["runs"] if run["open"]]
    if unfinished:
        run = history.joined(unfinished)
        dependents = {name for entry in run["restarts"] for name in entry.get("dependents", [])}
        result["at_work"] = is_at_work(tree, state)
        result["unfinished"] = {
            **history.summary(run),
            "files": [entry["named"] for entry in run["files"]],
            "restarts": {entry["unit"]: entry["invocation"] for entry in run["restarts"]},
            "stopped": services.down(sorted(dependents)) if tree.live else [],
        }
    return result


def backup_path(entry: Entry) -> Optional[str]:
    """Return the path of a file's backup, or None if there was no file to back up."""
    return BACKUPS + "/" + os.path.basename(entry["backup"]) if entry["backup"] else None


def read_backup(tree: Tree, entry: Entry) -> Optional[bytes]:
    path = backup_path(entry)
    if path is None:
        return entry.get("content")  # What an uninstall leaves of a file that others have edited.
    if states.at(tree, path) != entry["before"]:
        raise Failure(f"{path}, the backup of {entry['named']}, is missing or damaged")
    return tree.read(path)


@contextlib.contextmanager
def locked(tree: Tree) -> Iterator["Journal"]:
    """Lock the host and open its journal. The kernel drops the lock with the process, so none goes stale."""
    directory = tree.locate(DIRECTORY)
    try:
        durable.make_directory(directory, 0o700)
    except FileExistsError:
        pass  # Another run was quicker.
    except OSError as error:
        raise Failure(f"{DIRECTORY} cannot be made: {error.strerror}") from error
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        lock.take(tree, descriptor)
        yield Journal(tree)
    finally:
        os.close(descriptor)


class Journal:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.state = read(tree)

    @property
    def finished(self) -> List[Run]:
        return [run for run in self.state["runs"] if not run["open"]]

    @property
    def unfinished(self) -> List[Run]:
        """The open runs. There are at most two: an interrupted run, and the current one."""
        return [run for run in self.state["runs"] if run["open"]]

    def save(self, **values: Any) -> None:
        state = dict(self.state, revision=self.state["revision"] + 1, **values)
        try:
            durable.write_private(self.tree.locate(STATE), json.dumps(state, indent=1).encode())
        except OSError as error:
            raise Failure(f"{STATE} cannot be written: {error.strerror}") from error
        self.state = state

    def begin(self, run: Run, swaps: List[Swap], owed_reload: str, entries: List[Entry]) -> None:
        """Back the files up and record the whole run, before any of it is done."""
        run["number"] = max([0, *(earlier["number"] for earlier in self.state["runs"])]) + 1
        interrupted = [history.joined(self.unfinished)] if self.unfinished else []
        try:
            self._back_up(swaps, run["files"])
            self.save(
                runs=self.finished + interrupted + [run],
                process=_process(self.tree, os.getpid()),
                written=change_times.with_swaps(self.tree, self.state["written"], swaps),
                owed_reload=owed_reload,
                rolled_back="",
                entries=entries,
            )
        except Failure:
            self._drop_unused_backups()
            raise

    def end(self, runs: List[Run], **values: Any) -> None:
        """Save `runs` as all that can be undone, and drop the backups that they no longer need."""
        if not any(run["open"] for run in runs):
            paths = [entry["path"] for run in self.unfinished for entry in run["files"]]
            values["written"] = change_times.at_rest(self.state["written"], paths)
        self.save(runs=history.bounded(runs), process=[], **values)
        self._drop_unused_backups()

    def _back_up(self, swaps: List[Swap], entries: List[Entry]) -> None:
        try:
            durable.make_directory(self.tree.locate(BACKUPS), 0o700)
            for index, (swap, entry) in enumerate(zip(swaps, entries)):
                if swap.old_content is not None:
                    # Not named by its hash: messages show the name, and a hash confirms a guessed password.
                    name = os.path.basename(swap.path)[-50:]
                    entry["backup"] = f"{self.state['revision']}-{index}-{name}"
                    path = self.tree.locate(BACKUPS + "/" + entry["backup"], follow=False)
                    durable.write_private(path, swap.old_content)
        except OSError as error:
            raise Failure(f"no backup can be written in {BACKUPS}: {error.strerror}") from error

    def _drop_unused_backups(self) -> None:
        used = {backup_path(entry) for run in self.state["runs"] for entry in run["files"]}
        with contextlib.suppress(OSError):
            for path in self.tree.glob(BACKUPS + "/[0-9]*-[0-9]*-*"):
                if path not in used:
                    durable.remove(self.tree.locate(path, follow=False))


def _complete_boot_ids(tree: Tree, state: Dict[str, Any]) -> None:
    """Put the kernel's id into those of this boot. Earlier releases stored only PID 1's start."""
    places = [(state, "owed_reload")]
    for run in state["runs"]:
        places.append((run, "owed_reload_before"))
        places += [(entry, "boot") for entry in run["files"] + run["devices"] + run["modules"]]
    whole = boot_id(tree)
    for holder, key in places:
        if holder.get(key) == whole[whole.index("/") :]:
            holder[key] = whole


def _follow_snap_refreshes(tree: Tree, entry: Entry) -> None:
    """Point an entry at the snap's current revision, to which a refresh has copied gpunode's changes."""
    named = _CURRENT_SNAP.match(entry["named"])
    if not named:
        return
    snap, current = tree.resolve(named.group(1)), tree.resolve(named.group())
    revision = re.compile("^" + re.escape(snap) + r"/x?\d+(?=/)")
    if not revision.match(current + "/"):
        return  # The snap is disabled or gone.

    def moved(path: str) -> str:
        return revision.sub(lambda _: current, path)

    entry.update(
        path=moved(entry["path"]),
        scratch=moved(entry["scratch"]),
        new_folders=[moved(directory) for directory in entry["new_folders"]],
    )
