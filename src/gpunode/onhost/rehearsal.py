"""Finds out, before a restart, whether the engine would start and what else the restart would load.

An order has the engine's `unit` and `socket`, what the engine must show afterwards, and a `rehearsal`:
`inputs` are the paths that it loads, and `copy` says how to start its containerd, if that can be done.
"""

import contextlib
import os
import re
from typing import Any, Dict, List, Optional

from . import (
    containerd_copy,
    containerd_settings,
    file_settings,
    history,
    journal,
    listeners,
    processes,
    revert,
    sandbox,
    services,
    stamps,
    states,
    unit_drift,
    units,
)
from .commands import SYSTEM_PATH
from .containerd_copy import Copy, Launch
from .containerd_settings import Revealed
from .failure import Failure
from .masking import shown_key
from .services import Order
from .swap import Swap
from .tree import Tree

# Settings that name a file which the daemon reads only as it starts.
READ_AT_START = re.compile(r"base_runtime_spec|(blockio|rdt)_config_file|tls_(cert|key)_file|tcp_tls_\w+")
# Through these a daemon would talk to systemd in the real service's name.
OF_THE_SERVICE = re.compile(r"NOTIFY_SOCKET|LISTEN_\w+|WATCHDOG_\w+|INVOCATION_ID|JOURNAL_STREAM")

Result = Dict[str, Any]


def swaps_of(tree: Tree, reverted: List[history.Run], plan: Dict[str, Any]) -> List[Swap]:
    """The plan's changes to files. Raises `Failure` if one is no longer what the plan was made from."""
    if reverted:
        return revert.swaps(tree, history.joined(reverted), [change["path"] for change in plan["files"]])
    return [Swap.planned(tree, change, plan["loaded"]) for change in plan["files"]]


def for_plan(tree: Tree, plan: Dict[str, Any]) -> Dict[str, Result]:
    """Rehearses each of a plan's restarts, by unit. It writes nothing."""
    book = journal.read(tree)
    return {order["unit"]: _for_plan(tree, book, plan, order) for order in plan["restarts"]}


def refuse_failing_start(tree: Tree, order: Order, swaps: List[Swap]) -> None:
    """Raises `Failure` if the engine does not start on these files, or can no longer be tried on them."""
    try:
        live = _live(order)
        failure = _objection(order, live, _start(tree, order, live, _files_of(swaps)))
    except sandbox.Unavailable as reason:
        if order["rehearsal"]["is_optional"]:
            return
        raise Failure(
            "The restart of {} can no longer be rehearsed: {}. Run again.".format(order["unit"], reason)
        ) from reason
    if failure:
        raise Failure("{} was not restarted, because a trial start failed: {}".format(order["unit"], failure))


def _files_of(swaps: List[Swap]) -> List[sandbox.File]:
    return [sandbox.File(one.path, one.content, one.link) for one in swaps]


def _for_plan(tree: Tree, book: Dict[str, Any], plan: Dict[str, Any], order: Order) -> Result:
    inputs = order["rehearsal"]["inputs"]
    result: Result = {"replaced": {path: stamps.replaced_at(tree, book["written"], path) for path in inputs}}
    result["modified"] = {path: os.path.getmtime(path) for path in inputs if os.path.exists(path)}
    result.update(file_settings.compare(tree, order))
    try:
        swaps = swaps_of(tree, [run for run in book["runs"] if run["number"] in plan["reverts"]], plan)
        live = _live(order)
        copy = _start(tree, order, live, _files_of(swaps))
        result.update(failure=_objection(order, live, copy), left_out=copy.left_out)
        if live and copy.revealed:
            result.update(_compared(tree, book, order, live, copy))
    except (sandbox.Unavailable, Failure, OSError) as reason:
        if "failure" not in result:  # Otherwise only the comparison is missing, and the files' times decide.
            result["error"] = str(reason)
    state = units.show([order["unit"]]).get(order["unit"], {})
    if order["how"] == "restart":
        result["settings"] = result.get("settings", []) + unit_drift.lost(tree, order["unit"], state)
        missing, changed = unit_drift.files_of_steps(tree, book["written"], order["unit"], state)
        result["missing"] = result.get("missing", []) + missing
        result["also_read"] = result.get("also_read", []) + [one for one in changed if one not in inputs]
    # In these folders an editor's scratch file leaves the same trace as a deleted file of variables.
    guessed = [
        path
        for path, when in result["replaced"].items()
        if when and os.path.dirname(path) in stamps.ENVIRONMENT_FOLDERS and not os.path.lexists(path)
    ]
    if guessed and not unit_drift.lost_variables(tree, order["unit"], state):
        result["replaced"].update(dict.fromkeys(guessed))
    # A program cannot be written to while it runs, so at most its mode or its times have changed.
    running = "/proc/{}/exe".format(state.get("MainPID"))
    result["settled"] = result.get("settled", []) + [path for path in inputs if _is_same_file(path, running)]
    return result


def _live(order: Order) -> Optional[Revealed]:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return containerd_settings.read(order["socket"]) if order["rehearsal"]["copy"] else None
    return None


def _start(tree: Tree, order: Order, live: Optional[Revealed], files: List[sandbox.File]) -> Copy:
    launch = _launch(tree, order, live)
    how, inputs = order["rehearsal"]["copy"], order["rehearsal"]["inputs"]
    for path in how["generated"]:
        if live and (stamps.changed_at(tree, {}, path) or float("inf")) > stamps.started_at(live["pid"]):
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
    unit, how = order["unit"], order["rehearsal"]["copy"]
    if not how:
        raise sandbox.Unavailable(order["rehearsal"]["why_not"])
    state = units.show([unit]).get(unit, {})
    argv, environment = unit_drift.next_command(tree, unit, state)
    environment.setdefault("PATH", SYSTEM_PATH)
    if argv and _is_containerd(argv[0]):
        program, folder = argv[0], state.get("WorkingDirectory", "").lstrip("-!") or "/"
    elif live:
        place = "/proc/{}/".format(live["pid"])
        program = re.sub(r" \(deleted\)$", "", os.readlink(place + "exe"))
        folder = re.sub(r" \(deleted\)$", "", os.readlink(place + "cwd"))
        argv = how["argv"] or processes.read_proc(live["pid"], "cmdline").split("\0")[:-1]
        environment.update(processes.environment_of(live["pid"]))
    else:
        raise sandbox.Unavailable("another program starts its containerd, and none runs now to show how")
    environment = {name: value for name, value in environment.items() if not OF_THE_SERVICE.fullmatch(name)}
    return Launch(program, argv, environment, folder)


def _is_containerd(program: str) -> bool:
    """A script of that name may do anything first, and could fail for want of the host's services."""
    with contextlib.suppress(OSError), open(program, "rb") as file:
        return os.path.basename(program) == "containerd" and file.read(2) != b"#!"
    return False


def _objection(order: Order, live: Optional[Revealed], copy: Copy) -> str:
    """Why the restart would fail. Empty if the copy came up as the plan wants the engine to."""
    if not copy.revealed:
        return copy.failure
    # The copy has a network of its own, so it cannot notice a port that is taken or an address that is gone.
    held = [port for _, port in live["listeners"]] if live else []
    for host, port in containerd_settings.new_listeners(live, copy.revealed, copy.dump) if live else []:
        obstacle = listeners.obstacle(host, 0 if port in held else port) if port else ""
        if obstacle:
            return "it could not listen on port {}: {}".format(port, obstacle)
    is_partial = order["rehearsal"]["copy"]["is_partial"]
    return services.what_is_amiss({} if is_partial else order, copy.answer) or ""


def _compared(tree: Tree, book: Dict[str, Any], order: Order, live: Revealed, copy: Copy) -> Result:
    """What others have changed: the `settings` that differ, and the files that are `settled` by that."""
    assert copy.revealed
    launch = _launch(tree, order, live)
    keys = _of_others(tree, book, order, live, copy)
    is_same_program = _is_same_file(launch.program, "/proc/{}/exe".format(live["pid"]))
    if copy.left_out:  # These differ by the copy's own doing, so no file can be cleared.
        return {"settings": [key for key in keys if not key.endswith(("snapshotter", "disabled_plugins"))]}
    if not (is_same_program and live["has_cri"] and copy.revealed["has_cri"]):
        return {"settings": [key for key in keys if is_same_program or key in containerd_settings.LASTING]}
    named = [
        os.path.join(launch.folder, path)
        for key, value in copy.dump.items()
        if READ_AT_START.fullmatch(key[-1])
        for path in containerd_settings.strings_in(value)
    ]
    unconfirmed = containerd_settings.unconfirmed(
        order["socket"], live, copy.revealed, copy.dump, containerd_copy.defaults(launch)
    )
    is_2x = containerd_settings.CRI_IMAGES in live["plugins"]
    files = order["rehearsal"]["copy"]["files"]
    dropped = containerd_settings.dropped(order["socket"], live, copy.dump, files)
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
            path for path in sorted(set(named)) if stamps.is_newer(tree, book["written"], path, live["pid"])
        ],
    }


def _is_same_file(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False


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
