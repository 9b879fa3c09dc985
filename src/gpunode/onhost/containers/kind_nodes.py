"""The running nodes of kind clusters, which are containers of the host's Docker."""

import json
from typing import Any, Dict, List

from ..engines import docker_api
from ..system.processes import read_proc
from ..verify.container_bundle import MOUNT_REQUEST

ROLE = "io.x-k8s.kind.role"


def _list(socket: str) -> Any:
    import urllib.parse

    filters = json.dumps({"label": [ROLE], "status": ["running"]})
    return docker_api.get(socket, "/containers/json?filters=" + urllib.parse.quote(filters))


def find(sockets: Dict[str, Dict[str, Any]]) -> List[Dict[str, Any]]:
    """Return the kind nodes that asked for GPUs or have them. `sockets` holds the engines' answers."""
    nodes = []
    for address, answer in sockets.items():
        socket = answer.get("facts", {}).get("socket", "") if address.startswith("docker:") else ""
        for listed in _list(socket) if socket else []:
            details = docker_api.inspect(socket, listed["Id"])
            # Any image can carry the label. We run a node's programs as root, so it must be root already.
            if details and details["HostConfig"]["Privileged"] and details["State"]["Pid"]:
                nodes.append(_describe(details))
    # The snap and a native Docker name the same socket, so one node may be listed twice.
    wanted = {node["id"]: node for node in nodes if node["asks_for_gpus"] or node["has_driver"]}
    return sorted(wanted.values(), key=lambda node: str(node["name"]))


def _describe(details: Dict[str, Any]) -> Dict[str, Any]:
    pid, mounts = details["State"]["Pid"], [mount["Destination"] for mount in details["Mounts"]]
    return {
        "id": details["Id"],
        "name": details["Name"].lstrip("/"),
        "pid": pid,
        "runtime": details["HostConfig"]["Runtime"],
        "asks_for_gpus": any(path.startswith(MOUNT_REQUEST + "/") for path in mounts),
        # Look for the mount, since an empty file stays behind where the library was once mounted.
        "has_driver": "/libnvidia-ml.so" in read_proc(pid, "mountinfo"),
    }
