"""Rehearses the restart of a containerd, and compares its copy with the running daemon."""

import contextlib
import os
import re
from typing import Any, Dict, List, Optional

from ..engines import services
from ..engines.services import EngineRequest
from ..failure import Failure
from ..journal import change_times, history, journal
from ..redact.masking import shown_key
from ..system import processes, states
from ..system.tree import Tree, is_same_file
from . import containerd_copy, containerd_settings, launches, listeners, sandbox
from .containerd_copy import Copy
from .containerd_settings import LiveState
from .launches import Launch

# Settings that name a file which the daemon reads only as it starts.
READ_AT_START = re.compile(r"base_runtime_spec|(blockio|rdt)_config_file|tls_(cert|key)_file|tcp_tls_\w+")

Result = Dict[str, Any]
Records = Dict[str, Any]  # The journal's content.


def rehearse(
    tree: Tree, request: EngineRequest, files: List[sandbox.File], records: Optional[Records]
) -> Result:
    """Start a copy and return its `failure`; with `records`, others' changes too. Raise `Unavailable`."""
    try:
        live: Optional[LiveState] = containerd_settings.read(request["socket"])
    except (OSError, ValueError, IndexError):
        live = None
    copy = _start(tree, request, live, files)
    result = {"failure": _restart_blocker(request, live, copy), "left_out": copy.left_out}
    if records and live and copy.state:
        # Without the comparison, the files' times decide.
        with contextlib.suppress(sandbox.Unavailable, Failure, OSError):
            result.update(_compared(tree, records, request, live, copy))
    return result


def _start(tree: Tree, request: EngineRequest, live: Optional[LiveState], files: List[sandbox.File]) -> Copy:
    launch = _launch(tree, request, live)
    how, inputs = request["rehearsal"]["copy"], request["rehearsal"]["inputs"]
    if live:
        for path in how["generated"]:
            changed = change_times.changed_at(tree, {}, path) or float("inf")
            if changed > change_times.started_at(live["pid"]):
                raise sandbox.Unavailable(f"{path} was changed by hand, and would be written anew")
    if how["template"]:
        files = [*files, _rendered(tree, how["template"], files)]
    return containerd_copy.start(launch, request["socket"], inputs, files)


def _rendered(tree: Tree, template: Dict[str, Any], files: List[sandbox.File]) -> sandbox.File:
    """Return the file that MicroK8s makes of its template at each start."""
    source = tree.resolve(template["source"])
    try:
        content = next((file.content for file in files if file.path == source), None) or tree.read(source)
    except OSError as error:
        raise sandbox.Unavailable(str(error)) from error
    for name, value in template["values"].items():
        content = content.replace(os.fsencode("${" + name + "}"), os.fsencode(value))
    return sandbox.File(tree.resolve(template["target"]), content)


def _launch(tree: Tree, request: EngineRequest, live: Optional[LiveState]) -> Launch:
    """Return the unit's command where that is containerd itself, and otherwise the running daemon's."""
    launch = launches.of_unit(tree, request["unit"])
    if launch.is_of("containerd"):
        return launch
    if not live:
        raise sandbox.Unavailable("another program starts its containerd, and none runs now to show how")
    pid = live["pid"]
    program, directory = (
        re.sub(r" \(deleted\)$", "", os.readlink(f"/proc/{pid}/{name}")) for name in ("exe", "cwd")
    )
    argv = request["rehearsal"]["copy"]["argv"] or processes.read_proc(pid, "cmdline").split("\0")[:-1]
    return Launch(program, argv, dict(launch.environment, **processes.environment_of(pid)), directory)


def _restart_blocker(request: EngineRequest, live: Optional[LiveState], copy: Copy) -> str:
    """Return why the restart would fail, or "" if the copy came up as planned."""
    if not copy.state:
        return copy.failure
    settings = " ".join(copy.dump.values())
    blocker = listeners.blocker(copy.state["listeners"], settings, live["pid"]) if live else ""
    is_partial = request["rehearsal"]["copy"]["is_partial"]
    return blocker or services.health_problem({} if is_partial else request, copy.answer) or ""


def _compared(tree: Tree, records: Records, request: EngineRequest, live: LiveState, copy: Copy) -> Result:
    """Return what others have changed: the `settings` that differ, and the files thereby `settled`."""
    assert copy.state
    launch = _launch(tree, request, live)
    keys = _changed_by_others(tree, records, request, live, copy)
    is_same_program = is_same_file(launch.program, f"/proc/{live['pid']}/exe")
    if copy.left_out:  # These differ by the copy's own doing, so no file can be cleared.
        return {"settings": [key for key in keys if not key.endswith(("snapshotter", "disabled_plugins"))]}
    if not (is_same_program and live["has_cri"] and copy.state["has_cri"]):
        return {"settings": [key for key in keys if is_same_program or key in containerd_settings.LASTING]}
    named = [
        os.path.join(launch.directory, path)
        for key, value in copy.dump.items()
        if READ_AT_START.fullmatch(key[-1])
        for path in containerd_settings.strings_in(value)
    ]
    defaults = containerd_copy.defaults(launch)
    unconfirmed = containerd_settings.unconfirmed(request["socket"], live, copy.state, copy.dump, defaults)
    is_2x = containerd_settings.CRI_IMAGES in live["plugins"]
    files = request["rehearsal"]["copy"]["files"]
    dropped = containerd_settings.dropped(request["socket"], request["unit"], live, copy.dump, files)
    settled, unknown = [], {}
    for path in request["rehearsal"]["inputs"]:
        if path in files:
            text = tree.text_or_empty(path)
            unknown[path] = sorted({_shown(key) for key in unconfirmed if _may_set(text, key)})
            # containerd 2 hides too much to tell what a deleted file took with it.
            if not (unknown[path] or dropped) and (os.path.isfile(path) or not is_2x):
                settled.append(path)
    newer = {path for path in named if change_times.is_newer(tree, records["written"], path, live["pid"])}
    return {
        "settings": keys,
        "settled": settled,
        "unconfirmed": unknown,
        "differing": {path: dropped + unknown[path] for path in unknown if dropped},
        "also_read": sorted(newer),
    }


def _shown(key: containerd_settings.Key) -> str:
    """Return a key for display, without the plugin's name or deeper parts, which may be secret."""
    return ".".join(map(shown_key, (key[2:] if key[0] == "plugins" else key)[:2]))


def _may_set(text: str, key: containerd_settings.Key) -> bool:
    """Return whether the text may set the key. A prefix counts, so `sandbox` finds `sandbox_image`."""
    return re.search(r"\b" + re.escape(_shown(key).rpartition(".")[2]), text, re.IGNORECASE) is not None


def _changed_by_others(
    tree: Tree, records: Records, request: EngineRequest, live: LiveState, copy: Copy
) -> List[str]:
    """Return the differing keys, but for those of handlers that we add and those that our files cause."""
    assert copy.state
    keys = containerd_settings.differences(live, copy.state, copy.dump)
    tables = [f"containerd.runtimes.{name}." for name in request["handlers"]]
    wanted = tuple(
        table
        for table in tables
        if table + "runtime_type" not in live["values"] or table + "options.BinaryName" in keys
    )
    keys = [key for key in keys if not key.startswith(wanted)]
    unfinished = [run for run in records["runs"] if run["open"]]
    before = [
        sandbox.File(entry["path"], journal.read_backup(tree, entry), states.link_target(entry["before"]))
        for entry in (history.joined(unfinished)["files"] if unfinished else [])
    ]
    for files in [[], before] if before else [[]]:
        without = _start(tree, request, live, files) if keys else None
        if without and without.state and (without.state["has_cri"] or not live["has_cri"]):
            theirs = containerd_settings.differences(live, without.state, without.dump)
            keys = [key for key in keys if key in theirs]
    return keys
