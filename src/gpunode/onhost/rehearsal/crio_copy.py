"""Starts a second CRI-O in a sandbox, with storage of its own, and says how that went."""

import contextlib
import json
import os
import re
import subprocess
from functools import partial
from typing import Any, Dict, List

from ..engines import crio_api, services, unix_http
from ..engines.services import EngineRequest
from ..system.tree import Tree
from . import file_settings, launches, listeners, sandbox
from .launches import DIRECTORY, SECONDS, Launch

SOCKET = DIRECTORY + "/crio.sock"
DROP_INS = "/etc/crio/crio.conf.d"
# In a drop-in, since a release ignores a key that it does not know but refuses such a flag.
OWN: Dict[str, Dict[str, Any]] = {
    "crio": {
        "root": DIRECTORY + "/data",
        "runroot": DIRECTORY + "/run",
        "imagestore": "",
        "storage_driver": "vfs",
    },
    "crio.api": {"listen": SOCKET},
    "crio.runtime": {
        "apparmor_profile": "unconfined",
        "disable_hostport_mapping": True,
        "irqbalance_config_restore_file": "disable",
    },
    "crio.nri": {"enable_nri": False},
}
REPLACED = [key for table in OWN.values() for key in table] + ["storage_option", "storage_opt", "r", "s"]
# The files' storage options add up, and only this takes their place. It names the default.
STORAGE_OPTIONS = {"CONTAINER_STORAGE_OPT": "vfs.ignore_chown_errors=false"}


def rehearse(tree: Tree, request: EngineRequest, files: List[sandbox.File]) -> Dict[str, Any]:
    """Start a copy, and return its `failure` and the settings that differ. Raise `sandbox.Unavailable`."""
    launch = launches.of_unit(tree, request["unit"])
    if not launch.is_of("crio"):
        raise sandbox.Unavailable("another program starts CRI-O")
    given = [*launch.flags(["config-dir", "d"]).values(), launch.environment.get("CONTAINER_CONFIG_DIR")]
    directory = os.path.join(launch.directory, (DROP_INS if given[0] is None else given[0]) or DIRECTORY)
    inputs = request["rehearsal"]["inputs"]
    texts = [tree.text_or_empty(path) for path in inputs if not os.access(path, os.X_OK)]
    texts += [(file.content or b"").decode("utf-8", "replace") for file in files]
    paths = launch.paths() + inputs + launches.named_paths("\n".join(texts))
    reply = _start(launch, directory, paths, files)
    if "failure" in reply:
        return reply
    result: Dict[str, Any] = {"failure": services.health_problem(request, reply["answer"]) or ""}
    with contextlib.suppress(OSError):
        pid, running = unix_http.get(request["socket"].partition(":")[2], "/config")
        result["failure"] = result["failure"] or listeners.blocker(reply["listeners"], reply["config"], pid)
        before, after = map(file_settings.of_crio_text, (running.decode(), reply["config"]))
        keys = (key for key in sorted({*before, *after}) if _differ(before.get(key), after.get(key)))
        ours = (*REPLACED, "default_runtime")
        stores = sandbox.call(partial(_stores, launch), paths, files, SECONDS)
        moved = [key for key, value in sorted(stores.items()) if before.get(key, value) != value]
        result["unlike_copy"] = moved + [key for key in keys if key.rpartition(".")[2] not in ours]
    return result


def _differ(before: Any, after: Any) -> bool:
    """Return whether two values differ, ignoring order: CRI-O shuffles some lists at each start."""
    are_lists = isinstance(before, list) and isinstance(after, list)
    return sorted(map(str, before)) != sorted(map(str, after)) if are_lists else bool(before != after)


def _start(launch: Launch, directory: str, paths: List[str], files: List[sandbox.File]) -> sandbox.Reply:
    variables = ["CONTAINER_" + key.upper() for key in REPLACED]
    environment = {name: value for name, value in launch.environment.items() if name not in variables}
    launch = launch.without(["config-dir", "d", *(key.replace("_", "-") for key in REPLACED)])
    launch = launch._replace(environment=dict(environment, **STORAGE_OPTIONS))
    text = "".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(table[key])}\n" for key in table)
        for name, table in OWN.items()
    )
    last = sandbox.File(directory + "/~copy", text.encode())
    work = partial(launch.until, ["--config-dir", directory], _ask)
    return sandbox.call(work, paths, [*files, last], SECONDS)


def _stores(launch: Launch) -> sandbox.Reply:
    """Return where the real start would keep containers. `crio config` prints a default as a comment."""
    text = launch.spawn(["config"], subprocess.PIPE).communicate()[0].decode("utf-8", "replace")
    found = re.findall(r'(?m)^(?:# )?(root|runroot|storage_driver) = "(.+)"$', text)
    return {"crio." + key: value for key, value in found}


def _ask() -> sandbox.Reply:
    pid, config = unix_http.get(SOCKET, "/config")
    return {"config": config.decode(), "answer": crio_api.ask(SOCKET), "listeners": listeners.of(pid)}
