"""Lists the containers that an engine would start again, running or not, and what each needs for its GPUs.

Docker's and Podman's containers are read from their files, which exist even while no daemon runs.
"""

import json
import os
from typing import Any, Callable, Dict, Iterator, List

from ..engines import unix_grpc
from ..engines.protobuf import fields
from ..system.tree import Tree
from . import gpu_grants, kind_nodes, podman_use

Record = Dict[str, Any]

READY_PODS_REQUEST = b"\x0a\x02\x12\x00"
POD_METADATA, POD_HANDLER, NAME, NAMESPACE = 2, 7, 1, 3  # Field numbers.
SECONDS = 5
BAD_RECORD = (ValueError, LookupError, TypeError, AttributeError)


def _json(tree: Tree, path: str) -> Any:
    return json.loads(tree.read(path).decode())


def _records(tree: Tree, patterns: List[str], describe: Callable[[Tree, str], Record]) -> Iterator[Record]:
    for path in (path for pattern in patterns for path in tree.glob(pattern)):
        try:
            yield describe(tree, os.path.dirname(path))
        except (FileNotFoundError, *BAD_RECORD):
            continue  # It is being made or removed, or the engine cannot load it either.


def _of_docker(tree: Tree, directory: str) -> Record:
    config = _json(tree, directory + "/config.v2.json")
    host_config = _json(tree, directory + "/hostconfig.json")
    mounts = [
        {"source": mount.get("Source"), "destination": place}
        for place, mount in (config.get("MountPoints") or {}).items()
    ]
    asks_by = gpu_grants.requests({"process": {"env": config["Config"].get("Env")}, "mounts": mounts})
    for request in host_config.get("DeviceRequests") or []:
        if request.get("Driver") == "cdi":
            asks_by += ["cdi" for name in request["DeviceIDs"] if name.startswith("nvidia.com/")]
        elif request.get("Driver") in ("", "nvidia", None):
            asks_by.append("gpus")
    return {
        "id": config["ID"],
        "name": config["Name"].lstrip("/"),
        "handler": host_config.get("Runtime") or "",
        "asks_by": sorted(set(asks_by)),
        "privileged": bool(host_config.get("Privileged")),
        "is_kind_node": kind_nodes.ROLE in (config["Config"].get("Labels") or {}),
    }


def _docker(tree: Tree, root: str) -> Iterator[Record]:
    """Yield Docker's containers. Under userns-remap they lie one directory deeper."""
    patterns = [root + directory + "/containers/*/config.v2.json" for directory in ("", "/[0-9]*.[0-9]*")]
    return _records(tree, patterns, _of_docker)


def _of_podman(tree: Tree, directory: str) -> Record:
    """Describe a container by the spec of its last start, which shows how its request was served."""
    spec = _json(tree, directory + "/config.json")
    has_hook = any("nvidia-container-" in os.path.basename(path) for path in gpu_grants.hooks(spec))
    has_library = any("/libnvidia-ml.so" in mount["destination"] for mount in spec.get("mounts") or [])
    asks_by = ["hook"] if has_hook and gpu_grants.requests(spec) else []
    if has_library:
        asks_by.append("cdi")
    return {"id": os.path.basename(os.path.dirname(directory)), "asks_by": asks_by}


def _podman(tree: Tree, stores: str) -> Iterator[Record]:
    for index in tree.glob(stores + "/*-containers/containers.json"):
        names = {entry["id"]: entry.get("names") or [entry["id"][:12]] for entry in _json(tree, index)}
        directory = os.path.dirname(index)
        # A container that has never started has no spec yet.
        requested = podman_use.asked_for_gpus(tree, os.path.dirname(directory))
        found = {key: {"id": key, "asks_by": ["cdi"]} for key in requested}
        for record in _records(tree, [directory + "/*/userdata/config.json"], _of_podman):
            found[record["id"]] = record
        yield from (dict(found[key], name="podman/" + names[key][0]) for key in names if key in found)


def _pods(tree: Tree, socket: str) -> Iterator[Record]:
    """Yield the ready pods. A pod stays ready while its containers wait to be started again."""
    if not tree.live:
        return
    reply = unix_grpc.ask(socket, SECONDS, "/runtime.v1.RuntimeService/ListPodSandbox", READY_PODS_REQUEST)
    for pod in (dict(fields(value)) for _, value in fields(reply)):
        metadata = dict(fields(pod[POD_METADATA]))
        name = b"/".join([metadata.get(NAMESPACE, b""), metadata[NAME]]).decode()
        yield {"id": pod[1].decode(), "name": name, "handler": pod.get(POD_HANDLER, b"").decode()}


LISTERS = {"docker-store": _docker, "podman-store": _podman, "pod-store": _pods}


def collect(tree: Tree, kind: str, path: str) -> Dict[str, Any]:
    try:
        return {"containers": list(LISTERS[kind](tree, path))}
    except OSError as error:
        return {"error": error.strerror or str(error)}
    except BAD_RECORD:
        return {"error": "the list of containers has an unknown format"}
