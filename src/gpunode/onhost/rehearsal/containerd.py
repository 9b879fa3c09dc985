"""Rehearses the restart of a containerd, and compares its copy with the running daemon."""

import contextlib
import os
import re
from typing import Any, Dict, List, Optional

from ..engines import services
from ..engines.services import Order
from ..failure import Failure
from ..journal import change_times, history, journal
from ..redact.masking import shown_key
from ..system import processes, states
from ..system.tree import Tree
from . import containerd_copy, containerd_settings, launches, listeners, sandbox
from .containerd_copy import Copy
from .containerd_settings import Revealed
from .launches import Launch

# Settings that name a file which the daemon reads only as it starts.
READ_AT_START = re.compile(r"base_runtime_spec|(blockio|rdt)_config_file|tls_(cert|key)_file|tcp_tls_\w+")

Result = Dict[str, Any]


def rehearse(tree: Tree, order: Order, files: List[sandbox.File], book: Optional[Dict[str, Any]]) -> Result:
    """With the journal's `book`, it also finds what others have changed. Raises `sandbox.Unavailable`."""
    live = _live(order)
    copy = _start(tree, order, live, files)
    result = {"failure": _objection(order, live, copy), "left_out": copy.left_out}
    if book and live and copy.revealed:
        # Without the comparison, the files' times decide.
        with contextlib.suppress(sandbox.Unavailable, Failure, OSError):
            result.update(_compared(tree, book, order, live, copy))
    return result


def _live(order: Order) -> Optional[Revealed]:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return containerd_settings.read(order["socket"])
    return None


def _start(tree: Tree, order: Order, live: Optional[Revealed], files: List[sandbox.File]) -> Copy:
    launch = _launch(tree, order, live)
    how, inputs = order["rehearsal"]["copy"], order["rehearsal"]["inputs"]
    for path in how["generated"]:
        if live and (change_times.changed_at(tree, {}, path) or float("inf")) > change_times.started_at(
            live["pid"]
        ):
            raise sandbox.Unavailable("{} was changed by hand, and would be written anew".format(path))
    if how["template"]:
        files = [*files, _rendered(tree, how["template"], files)]
    return containerd_copy.start(launch, order["socket"], inputs, files)


def _rendered(tree: Tree, template: Dict[str, Any], files: List[sandbox.File]) -> sandbox.File:
    """The file that MicroK8s makes of its template at each start."""
    source = tree.resolve(template["source"])
    try:
        content = next((one.content for one in files if one.path == source), None) or tree.read(source)
    except OSError as error:
        raise sandbox.Unavailable(str(error)) from error
    for name, value in template["values"].items():
        content = content.replace(os.fsencode("${" + name + "}"), os.fsencode(value))
    return sandbox.File(tree.resolve(template["target"]), content)


def _launch(tree: Tree, order: Order, live: Optional[Revealed]) -> Launch:
    """The unit's command where that is containerd itself, and otherwise the running daemon's."""
    launch = launches.of_unit(tree, order["unit"])
    if launch.is_of("containerd"):
        return launch
    if not live:
        raise sandbox.Unavailable("another program starts its containerd, and none runs now to show how")
    pid = live["pid"]
    program, directory = (
        re.sub(r" \(deleted\)$", "", os.readlink("/proc/{}/{}".format(pid, name))) for name in ("exe", "cwd")
    )
    argv = order["rehearsal"]["copy"]["argv"] or processes.read_proc(pid, "cmdline").split("\0")[:-1]
    return Launch(program, argv, dict(launch.environment, **processes.environment_of(pid)), directory)


def _objection(order: Order, live: Optional[Revealed], copy: Copy) -> str:
    """Why the restart would fail. Empty if the copy came up as the plan wants the engine to."""
    if not copy.revealed:
        return copy.failure
    settings = " ".join(copy.dump.values())
    obstacle = listeners.objection(copy.revealed["listeners"], settings, live["pid"]) if live else ""
    is_partial = order["rehearsal"]["copy"]["is_partial"]
    return obstacle or services.what_is_amiss({} if is_partial else order, copy.answer) or ""


def _compared(tree: Tree, book: Dict[str, Any], order: Order, live: Revealed, copy: Copy) -> Result:
    """What others have changed: the `settings` that differ, and the files that are `settled` by that."""
    assert copy.revealed
    launch = _launch(tree, order, live)
    keys = _of_others(tree, book, order, live, copy)
    is_same_program = change_times.is_same_file(launch.program, "/proc/{}/exe".format(live["pid"]))
    if copy.left_out:  # These differ by the copy's own doing, so no file can be cleared.
        return {"settings": [key for key in keys if not key.endswith(("snapshotter", "disabled_plugins"))]}
    if not (is_same_program and live["has_cri"] and copy.revealed["has_cri"]):
        return {"settings": [key for key in keys if is_same_program or key in containerd_settings.LASTING]}
    named = [
        os.path.join(launch.directory, path)
        for key, value in copy.dump.items()
        if READ_AT_START.fullmatch(key[-1])
        for path in containerd_settings.strings_in(value)
    ]
    unconfirmed = containerd_settings.unconfirmed(
        order["socket"], live, copy.revealed, copy.dump, containerd_copy.defaults(launch)
    )
    is_2x = containerd_settings.CRI_IMAGES in live["plugins"]
    files = order["rehearsal"]["copy"]["files"]
    dropped = containerd_settings.dropped(order["socket"], order["unit"], live, copy.dump, files)
    settled, unknown = [], {}
    for path in order["rehearsal"]["inputs"]:
        if path in files:
            text = tree.text_or_empty(path)
            unknown[path] = sorted({_shown(key) for key in unconfirmed if _may_set(text, key)})
            # containerd 2 hides too much to tell what a deleted file took with it.
            if not (unknown[path] or dropped) and (os.path.isfile(path) or not is_2x):
                settled.append(path)
    return {
        "settings": keys,
        "settled": settled,
        "unconfirmed": unknown,
        "differing": {path: dropped + unknown[path] for path in unknown if dropped},
        "also_read": [
            path
            for path in sorted(set(named))
            if change_times.is_newer(tree, book["written"], path, live["pid"])
        ],
    }


def _shown(key: containerd_settings.Key) -> str:
    """Without the plugin's name, and without what follows a table whose keys may be secret."""
    return ".".join(map(shown_key, (key[2:] if key[0] == "plugins" else key)[:2]))


def _may_set(text: str, key: containerd_settings.Key) -> bool:
    """By the start of the name, which also finds `sandbox_image` for what containerd 2 calls `sandbox`."""
    return re.search(r"\b" + re.escape(_shown(key).rpartition(".")[2]), text, re.IGNORECASE) is not None


def _of_others(tree: Tree, book: Dict[str, Any], order: Order, live: Revealed, copy: Copy) -> List[str]:
    """A difference is ours if it is in a handler that we are to bring, or goes away without our files."""
    assert copy.revealed
    keys = containerd_settings.differences(live, copy.revealed, copy.dump)
    tables = ["containerd.runtimes.{}.".format(name) for name in order["handlers"]]
    wanted = tuple(
        table
        for table in tables
        if table + "runtime_type" not in live["values"] or table + "options.BinaryName" in keys
    )
    keys = [key for key in keys if not key.startswith(wanted)]
    unfinished = [run for run in book["runs"] if run["open"]]
    before = [_before(tree, one) for one in history.joined(unfinished)["files"]] if unfinished else []
    for files in [[], before] if before else [[]]:
        without = _start(tree, order, live, files) if keys else None
        if without and without.revealed and (without.revealed["has_cri"] or not live["has_cri"]):
            theirs = containerd_settings.differences(live, without.revealed, without.dump)
            keys = [key for key in keys if key in theirs]
    return keys


def _before(tree: Tree, entry: history.Entry) -> sandbox.File:
    return sandbox.File(entry["path"], journal.read_backup(tree, entry), states.link_target(entry["before"]))
