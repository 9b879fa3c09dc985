"""Undoes a run from its record in the journal alone, so that it works as well for a run that was killed."""

import contextlib
import os
from typing import Callable, Iterator, List

from ..containers import reload_risk, workloads
from ..engines import services
from ..failure import ROLLED_BACK, UNFINISHED, Failure, GpuLoss, describe
from ..journal import history, journal, swap
from ..journal.history import Entry, Run
from ..system import durable, states
from ..system.tree import Tree
from . import activation, device_changes, module_changes, setting_changes

FABRIC_MANAGER = "nvidia-fabricmanager.service"


def roll_back(book: journal.Journal, cause: str, judge: Callable[[Run], None]) -> Failure:
    """Undoes the run at work. An interrupted one before it stays if `judge` finds the host good with it."""
    *interrupted, run = book.unfinished
    problems = _undo(book, run)
    verdict = "Every change was rolled back."
    if interrupted and _may_stay(book.tree, interrupted[0], judge):
        verdict = (
            "Every change of this run was rolled back. The interrupted one is still unfinished: "
            "mend the cause and run again, or undo it with `gpunode revert`."
        )
    elif interrupted:
        both = history.joined([interrupted[0], run])
        # A service that has just come back on the old files has no need of another restart.
        fresh = [] if problems or _changed_files(book.tree, both) else _restarted_by(run)
        spared = fresh + _stopped_since(interrupted[0], run)
        restarts = [order for order in both["restarts"] if order["unit"] not in spared]
        run, interrupted = both, []
        problems = _undo(book, dict(both, restarts=restarts))
        verdict = "Every change was rolled back, with those of the interrupted run."
    if problems:
        lines = [cause, "The rollback failed too:", *problems, *_state_of_host(book.tree, run)]
        with contextlib.suppress(Failure):
            book.save(process=[])
        return Failure("\n".join(lines), UNFINISHED)
    for entry in run["files"]:
        if states.at(book.tree, entry["path"]) != entry["before"]:
            verdict += " Someone else has changed {} meanwhile; it is as they left it.".format(entry["named"])
    kept = setting_changes.kept(book.tree, run["settings"]) + module_changes.kept(book.tree, run["modules"])
    kept += [
        "{} stays running, since stopping it can end jobs on the GPUs.".format(unit)
        for unit in _left_running(book.tree, run)
    ]
    verdict = " ".join([verdict, *kept])
    try:
        book.end(book.finished + interrupted, rolled_back="" if run["reverts"] else run.get("batch", ""))
    except Failure as error:
        verdict += " But {}, so the next run will see this one as interrupted.".format(error)
    return Failure(cause + "\n" + verdict, ROLLED_BACK)


def _changed_files(tree: Tree, run: Run) -> bool:
    return any(states.at(tree, entry["path"]) != entry["before"] for entry in run["files"])


def _may_stay(tree: Tree, interrupted: Run, judge: Callable[[Run], None]) -> bool:
    """Not one that died before its first rename, or late in its own rollback: it would stay open for ever."""
    if interrupted["files"] and not _changed_files(tree, interrupted):
        return False
    try:
        judge(interrupted)
    except GpuLoss:
        # A card may have failed since. Containers that began after the run may need what it did.
        return workloads.any_got_gpus_since(tree, interrupted["started"])
    except Exception:
        return False
    return True


def _stopped_since(interrupted: Run, run: Run) -> List[str]:
    with contextlib.suppress(Failure):
        others = {order["unit"] for order in interrupted["restarts"]} - {
            one["unit"] for one in run["restarts"]
        }
        return [unit for unit in others if not services.is_meant_to_run(unit)]
    return []


def _restarted_by(run: Run) -> List[str]:
    with contextlib.suppress(Failure):
        return [
            order["unit"]
            for order in run["restarts"]
            if services.invocation(order["unit"]) != order["invocation"] and services.is_active(order["unit"])
        ]
    return []


def _left_running(tree: Tree, run: Run) -> List[str]:
    """Waiting jobs begin as soon as the fabric is up, and an interrupted run may be days old."""
    with contextlib.suppress(Failure):  # In doubt, it runs.
        if not (tree.live and FABRIC_MANAGER in run["starts"] and services.is_active(FABRIC_MANAGER)):
            return []
    return [FABRIC_MANAGER]


def _undo(book: journal.Journal, run: Run) -> List[str]:
    """Goes as far as it can, and returns what went wrong."""
    tree, problems = book.tree, []

    @contextlib.contextmanager
    def attempt() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            problems.append(describe(error))

    for unit in run["starts"] if tree.live else []:
        with attempt():
            if unit not in _left_running(tree, run):
                services.stop(unit)
    for entry in reversed(run["files"]):
        with attempt():
            _restore(tree, entry)
        with contextlib.suppress(OSError):
            swap.clear_scratch(tree, entry)
    for entry in reversed(run["files"]):
        swap.remove_new_directories(tree, entry)
    if not tree.live:
        return problems
    book.state["owed_reload"] = run["owed_reload_before"]
    if run["reloaded"]:
        book.state["owed_reload"] = journal.boot_id(tree)
        with attempt():
            if not reload_risk.containers_at_risk(tree):
                services.systemctl("daemon-reload")
                book.state["owed_reload"] = ""
    for entry in module_changes.undoable_devices(tree, run):
        with attempt():
            device_changes.undo(entry)
    for order in run["restarts"]:
        with attempt():
            _restart_as_before(book, order)
    # After the restarts: an engine may not start under the old limits.
    for entry in setting_changes.undoable(tree, run["settings"]):
        with attempt():
            setting_changes.put(tree, entry["path"], entry["before"])
    with attempt():
        module_changes.unload(tree, run["modules"])
    for unit in run["stops"]:
        with attempt():
            services.systemctl("start", "--", unit)
    return problems


def _restore(tree: Tree, entry: Entry) -> None:
    now = states.at(tree, entry["path"])
    # What someone else wrote meanwhile is theirs to keep, and the run may never have got to the file.
    if now == entry["before"] or now not in entry["after"]:
        return
    if entry["edited_between"]:
        raise Failure("{} was not put back, because it holds someone else's edit too".format(entry["named"]))
    kept, target = entry["scratch"] + swap.KEPT, tree.locate(entry["path"], follow=False)
    if entry["before"] != states.ABSENT and states.at(tree, kept) == entry["before"]:
        try:
            os.rename(tree.locate(kept, follow=False), target)
            durable.sync_directory_of(target)
        except OSError as error:
            raise Failure("{} cannot be put back: {}".format(entry["named"], error.strerror)) from error
    else:
        restoring = swap.Swap.restoring(tree, entry, journal.read_backup(tree, entry))
        restoring.stage()
        restoring.commit()


def _restart_as_before(book: journal.Journal, order: services.Order) -> None:
    is_untouched = services.invocation(order["unit"]) == order["invocation"] and services.is_active(
        order["unit"]
    )
    if is_untouched and order.get("how", "restart") == "restart":
        return  # It never loaded the change.
    try:
        services.confirm(activation.activate(book, dict(order, **order.get("as_before", {}))))
    except Failure:
        if order["was_up"]:  # Only then can it be expected to come up now.
            raise
    else:
        services.revive(order.get("dependents", []))


def _state_of_host(tree: Tree, run: Run) -> List[str]:
    lines = ["The host is now in this state:"]
    for entry in run["files"]:
        now, backup = states.at(tree, entry["path"]), journal.backup_path(entry)
        if now == entry["before"]:
            words = "is as it was before"
        else:
            words = "is as gpunode changed it" if now in entry["after"] else "was changed by someone else"
            words += "; the old one is " + backup if backup else "; before, it was " + entry["before"]
        lines.append("  {} {}".format(entry["named"], words))
    for entry in device_changes.undoable(tree, run["devices"]):
        lines.append("  {} is as gpunode changed it".format(entry["path"]))
    for entry in setting_changes.undoable(tree, run["settings"]):
        lines.append("  {path} is as gpunode changed it; before, it was {before}".format(**entry))
    lines += ["  {} is still loaded".format(name) for name in module_changes.undoable(tree, run["modules"])]
    for order in run["restarts"] if tree.live else []:
        with contextlib.suppress(Failure):
            lines.append("  {} is {}".format(order["unit"], services.condition(order)))
            for name in services.down(order.get("dependents", [])):
                lines.append("  {} requires it and has stopped; the next run starts it".format(name))
        if order.get("loads"):
            lines.append(
                "  It also loaded others' changes, which were not undone: " + ", ".join(order["loads"])
            )
    lines.append(
        "The backups are in {}. Once the cause is fixed, run again, or run `gpunode revert`.".format(
            journal.BACKUPS
        )
    )
    return lines
