"""Asks a running containerd what its handlers name besides their binaries, and where it would find that."""

import json
import os
from typing import Any, Dict, List, Optional

from ..system import processes
from ..system.commands import SYSTEM_PATH
from ..system.tree import Tree
from . import cri, protobuf
from .unix_grpc import call
from .unix_socket import connected

SECONDS = 2
# Each key of a handler's table, with its name in CRI's status.
KEYS = {
    "runtime_type": "runtimeType",
    "runtime_path": "runtimePath",
    "snapshotter": "snapshotter",
    "sandboxer": "sandboxer",
    "base_runtime_spec": "baseRuntimeSpec",
}
PLUGINS = {
    "io.containerd.snapshotter.v1": "snapshotter",
    "io.containerd.sandbox.controller.v1": "sandboxer",
}
TYPE, ID, EXPORTS, INIT_ERROR = 1, 2, 5, 7  # The fields of a Plugin.


def describe(socket: str, pid: int) -> Optional[Dict[str, Any]]:
    """None if it does not say."""
    try:
        runtimes = (cri.settings(socket, SECONDS)[1] or {})["containerd"]["runtimes"] or {}
        with connected(socket, SECONDS) as connection:
            listed = call(connection, "/containerd.services.introspection.v1.Introspection/Plugins", b"")
        own_directory = os.path.dirname(os.readlink("/proc/{}/exe".format(pid)))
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
        "shim_folders": [
            own_directory,
            *(directory for directory in directories if directory.startswith("/")),
        ],
    }


def shim_paths(handler: Dict[str, str], directories: List[str]) -> List[str]:
    """Where containerd looks for the handler's shim. Empty if the handler names none that it could find."""
    named = handler["runtime_path"] or handler["runtime_type"]
    if named.startswith("/"):
        return [named]
    parts = named.split(".")
    is_a_name = len(parts) > 1 and "/" not in named
    return [
        "{}/containerd-shim-{}-{}".format(directory, *parts[-2:]) for directory in directories if is_a_name
    ]


def objection_to_spec(tree: Tree, path: str) -> str:
    """Why containerd could not load that base_runtime_spec. Its text stays here: it may hold variables."""
    try:
        spec = json.JSONDecoder().raw_decode(tree.read(path).decode("utf-8", "replace").lstrip())[0]
    except OSError as error:
        return "cannot be read ({})".format(error.strerror)
    except (ValueError, RecursionError):
        return "is not valid JSON"
    return "" if spec is None or isinstance(spec, dict) else "is not a JSON object"
