"""Asks a running containerd for its handlers' shims, snapshotters, sandboxers and base specs."""

import json
import os
from typing import Any, Dict, List, Optional

from ..system import processes
from ..system.commands import SYSTEM_PATH
from ..system.tree import Tree
from . import cri, protobuf, unix_grpc

SECONDS = 2
# Each key of a handler's table, with its name in CRI's status.
KEYS = {
    "runtime_type": "runtimeType",
    "runtime_path": "runtimePath",
    "snapshotter": "snapshotter",
    "sandboxer": "sandboxer",
    "base_runtime_spec": "baseRuntimeSpec",
}
PLUGINS = {"io.containerd.snapshotter.v1": "snapshotter", "io.containerd.sandbox.controller.v1": "sandboxer"}
TYPE, ID, EXPORTS, INIT_ERROR = 1, 2, 5, 7  # The fields of a Plugin.


def describe(socket: str, pid: int) -> Optional[Dict[str, Any]]:
    """Return each handler's parts, the working plugins and the shims' directories. None if unanswered."""
    try:
        runtimes = (cri.settings(socket, SECONDS)[1] or {})["containerd"]["runtimes"] or {}
        listed = unix_grpc.ask(socket, SECONDS, "/containerd.services.introspection.v1.Introspection/Plugins")
        own_directory = os.path.dirname(os.readlink(f"/proc/{pid}/exe"))
    except (OSError, ValueError, LookupError):
        return None
    working: Dict[str, List[str]] = {"snapshotter": [], "sandboxer": ["podsandbox", "shim"]}  # Built in.
    directories = (processes.environment_of(pid).get("PATH") or SYSTEM_PATH).split(":")
    for plugin in protobuf.every(listed, 1):
        kind, name = protobuf.text(plugin, TYPE), protobuf.text(plugin, ID)
        if kind in PLUGINS and not protobuf.part(plugin, INIT_ERROR):
            working[PLUGINS[kind]].append(name)
        if name == "opt":  # It puts a directory of its own on the daemon's PATH.
            directories += [path + "/bin" for path in protobuf.mapping(plugin, EXPORTS).values()]
    return {
        "handlers": {
            name: {key: runtime.get(shown) or "" for key, shown in KEYS.items()}
            for name, runtime in runtimes.items()
        },
        "plugins": working,
        "shim_folders": [own_directory, *filter(os.path.isabs, directories)],
    }


def shim_paths(handler: Dict[str, str], directories: List[str]) -> List[str]:
    """Return where containerd looks for the handler's shim. Empty if the shim's name is not valid."""
    named = handler["runtime_path"] or handler["runtime_type"]
    if named.startswith("/"):
        return [named]
    parts = named.split(".")
    if len(parts) < 2 or "/" in named:
        return []
    return ["{}/containerd-shim-{}-{}".format(directory, *parts[-2:]) for directory in directories]


def spec_error(tree: Tree, path: str) -> str:
    """Return why containerd could not load a base_runtime_spec, never quoting it: it may hold secrets."""
    try:
        spec = json.JSONDecoder().raw_decode(tree.read(path).decode("utf-8", "replace").lstrip())[0]
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    except (ValueError, RecursionError):
        return "is not valid JSON"
    return "" if spec is None or isinstance(spec, dict) else "is not a JSON object"
