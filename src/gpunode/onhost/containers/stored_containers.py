"""Lists the containers that an engine would start again, running or not, and what each needs for its GPUs.

Docker's and Podman's are read from their files, which are there while no daemon runs.
"""

import json
import os
from typing import Any, Callable, Dict, Iterator, List

from ..engines.unix_grpc import call, fields
from ..engines.unix_socket import connected
from ..system.tree import Tree
from . import gpu_grants, kind_nodes, podman_use

Record = Dict[str, Any]

READY_PODS_REQUEST = b"\x0a\x02\x12\x00"
POD_METADATA, POD_HANDLER, NAME, NAMESPACE = 2, 7, 1, 3  # Field numbers.
SECONDS = 5
BAD_RECORD = (ValueError, LookupError, TypeError, AttributeError)


def _json(tree: Tree, path: str) -> Any:
    return json.loads(tree.read(path).decode())


def _each(tree: Tree, patterns: List[str], describe: Callable[[Tree, str], Record]) -> Iterator[Record]:
    for path in (path for pattern in patterns for path in tree.glob(pattern)):
        try:
            yield describe(tree, os.path.dirname(path))
        except (FileNotFoundError, *BAD_RECORD):
            continue  # It is being made or removed, or the engine cannot load it either.


def _of_docker(tree: Tree, directory: str) -> Record:
    config, host = _json(tree, directory + "/config.v2.json"), _json(tree, directory + "/hostconfig.json")
    mounts = [
        {"source": one.get("Source"), "destination": place}
        for place, one in (config.get("MountPoints") or {}).items()
    ]
    asks_by = gpu_grants.requests({"process": {"env": config["Config"].get("Env")}, "mounts": mounts})
    for request in host.get("DeviceRequests") or []:
        if request.get("Driver") == "cdi":
            asks_by += ["cdi" for name in request["DeviceIDs"] if name.startswith("nvidia.com/")]
        elif request.get("Driver") in ("", "nvidia", None):
            asks_by.append("gpus")
    return {
        "id": config["ID"],
        "name": config["Name"].lstrip("/"),
        "handler": host.get("Runtime") or "",
        "asks_by": sorted(set(asks_by)),
        "privileged": bool(host.get("Privileged")),
        "is_kind_node": kind_nodes.ROLE in (config["Config"].get("Labels") or {}),
    }


def _docker(tree: Tree, root: str) -> Iterator[Record]:
    """Under userns-remap they lie one directory deeper."""
    patterns = [root + directory + "/containers/*/config.v2.json" for directory in ("", "/[0-9]*.[0-9]*")]
    return _each(tree, patterns, _of_docker)


def _of_podman(tree: Tree, directory: str) -> Record:
    """Goes by the spec of its last start, which shows what its request came to."""
    spec = _json(tree, directory + "/config.json")
    has_hook = any("nvidia-container-" in os.path.basename(path) for path in gpu_grants.hooks(spec))
    has_library = any("/libnvidia-ml.so" in one["destination"] for one in spec.get("mounts") or [])
    asks_by = ["hook"] * bool(has_hook and gpu_grants.requests(spec)) + ["cdi"] * has_library
    return {"id": os.path.basename(os.path.dirname(directory)), "asks_by": asks_by}


def _podman(tree: Tree, stores: str) -> Iterator[Record]:
    for index in tree.glob(stores + "/*-containers/containers.json"):
        names = {one["id"]: one.get("names") or [one["id"][:12]] for one in _json(tree, index)}
        directory = os.path.dirname(index)
        # One that has never started has no spec yet.
        requested = podman_use.asked_for_gpus(tree, os.path.dirname(directory))
        found = {key: {"id": key, "asks_by": ["cdi"]} for key in requested}
        found.update(
            (one["id"], one) for one in _each(tree, [directory + "/*/userdata/config.json"], _of_podman)
        )
        yield from (dict(found[key], name="podman/" + names[key][0]) for key in names if key in found)


def _pods(tree: Tree, socket: str) -> Iterator[Record]:
    """A pod stays ready while its containers wait to be started again."""
    if not tree.live:
        return
    with connected(socket, SECONDS) as connection:
        reply = call(connection, "/runtime.v1.RuntimeService/ListPodSandbox", READY_PODS_REQUEST)
    for pod in (dict(fields(value)) for _, value in fields(reply)):
        metadata = dict(fields(pod[POD_METADATA]))
        name = b"/".join([metadata.get(NAMESPACE, b""), metadata[NAME]]).decode()
        yield {"id": pod[1].decode(), "name": name, "handler": pod.get(POD_HANDLER, b"").decode()}


LISTERS = {"docker-store": _docker, "podman-store": _podman, "pod-store": _pods}


def survey(tree: Tree, kind: str, path: str) -> Dict[str, Any]:
    try:
        return {"containers": list(LISTERS[kind](tree, path))}
    except OSError as error:
        return {"error": error.strerror or str(error)}
    except BAD_RECORD:
        return {"error": "the engine's list is not in a known form"}
