"""How workloads ask for GPUs, as running containers, a device plugin and the kubelet's checkpoint show."""

import base64
import contextlib
import json
import os
import re
from typing import Any, Dict, Iterator, List, Optional, Tuple

from ..engines import cri, protobuf
from ..system.tree import Tree
from ..verify.container_bundle import MOUNT_REQUEST
from . import gpu_grants
from .gpu_grants import CONTAINERD, VARIABLE, Container

Request = Dict[str, Any]

# Nothing else of a container's request leaves the host. A DRA claim's devices have no name to ask for again.
DEVICE = r"(?:((?:(?:runtime|management|k8s\.device-plugin)\.)?nvidia\.com/gpu)[=/])?(all|\d+|GPU-[\w-]+)"
ANNOTATION = r"(?:nvidia\.)?cdi\.k8s\.io/"
MALFORMED = (OSError, ValueError, LookupError, TypeError, AttributeError)


def collect(tree: Tree, containers: List[Container], examined: List[Dict[str, Any]]) -> List[Request]:
    """Return each access method in use, once. `examined` is the containers that have or need a GPU."""
    allocated = dict(_allocations(tree))
    waiting = dict(allocated)
    by_id, found = {entry["id"]: entry for entry in examined}, []
    for container in containers:
        seen = by_id.get(container.workload["id"])
        if seen is None:
            continue
        with contextlib.suppress(*MALFORMED):
            place = gpu_grants.place_in_pod(container.request) or ("", "")
            waiting.pop(place, None)
            request = allocated.get(place) or _of_container(tree, container, seen)
            if request and (request["by"] not in ("envvar", "volume-mounts") or _needs_toolkit(seen)):
                is_privileged = request["by"] == "envvar" and container.workload["privileged"]
                by = "privileged" if is_privileged else request["by"]
                socket = container.workload["socket"] if seen["engine"] == "containerd" else seen["engine"]
                found.append(dict(request, by=by, engine=socket, handler=_handler(container)))
    found += filter(None, [*waiting.values(), *map(_of_plugin, containers)])
    return [request for number, request in enumerate(found) if request not in found[:number]]


def _of_plugin(container: Container) -> Optional[Request]:
    """Return the access method that a device plugin's variables name. With CDI, its spec shows that."""
    with contextlib.suppress(*MALFORMED):
        variables = gpu_grants.environment(container.spec)
        strategies = set(variables["DEVICE_LIST_STRATEGY"].split(","))
        if "device-plugin" in container.workload["name"] and strategies <= {"envvar", "volume-mounts"}:
            by = "volume-mounts" if "volume-mounts" in strategies else "envvar"
            return {"by": by, "form": "index" if variables.get("DEVICE_ID_STRATEGY") == "index" else "uuid"}
    return None


def _needs_toolkit(seen: Dict[str, Any]) -> bool:
    """Return False for a container that has its GPUs by other means, or only inherits the variable."""
    has_gpus = seen["devices"] and (seen["libraries"] or seen.get("own_libraries"))
    return bool(seen["toolkit"]) or (seen["grant"] in ("kubelet", "volume-mounts") and not has_gpus)


def _handler(container: Container) -> Optional[str]:
    workload = container.workload
    pod = (container.spec.get("annotations") or {}).get(CONTAINERD + "sandbox-id")
    known: Optional[str] = workload.get("handler")
    return cri.pod_handler(workload["socket"], pod) if known is None and pod else known


def _request(by: str, names: List[str], **more: str) -> Optional[Request]:
    device = re.fullmatch(DEVICE, names[0]) if names else None
    if device is None:
        return None
    kind, name = device.group(1, 2)
    form = "all" if name == "all" else "index" if name.isdigit() else "uuid"
    return dict(more, by=by, kind=kind or "", form=form)


def _by_toolkit(variables: Dict[str, str], mounts: List[str]) -> Optional[Request]:
    requested = [path[len(MOUNT_REQUEST) + 1 :] for path in mounts if path.startswith(MOUNT_REQUEST)]
    names = [re.sub("^cdi/", "", name) for name in requested]
    return _request("volume-mounts", names) or _request("envvar", variables.get(VARIABLE, "").split(","))


def _of_container(tree: Tree, container: Container, seen: Dict[str, Any]) -> Optional[Request]:
    if seen["grant"] == "docker":
        asked = gpu_grants.docker_record(tree, container, "hostconfig.json")["DeviceRequests"]
        names = [name for entry in asked if entry.get("Driver") == "cdi" for name in entry["DeviceIDs"]]
        return _request("cdi", names) if names else _request("gpus", ["all"])
    spec = container.request
    mounts = [place for source, place in gpu_grants.mounts_in(spec) if source == "/dev/null"]
    annotated = _by_annotation("cdi-annotation", spec.get("annotations") or {})
    return annotated or _by_toolkit(gpu_grants.environment(spec), mounts)


def _by_annotation(by: str, annotations: Dict[str, str]) -> Optional[Request]:
    prefixes = ((re.match(ANNOTATION, key), value) for key, value in annotations.items())
    requests = (_request(by, value.split(","), annotation=key.group()) for key, value in prefixes if key)
    return next(filter(None, requests), None)


def _allocations(tree: Tree) -> Iterator[Tuple[Tuple[str, str], Optional[Request]]]:
    """Yield what the device plugin told the kubelet to give each container of a pod that still exists."""
    for path in gpu_grants.CHECKPOINTS:
        pods = os.path.dirname(os.path.dirname(path)) + "/pods/"
        with contextlib.suppress(*MALFORMED):
            for entry in json.loads(tree.read(path).decode())["Data"]["PodDeviceEntries"] or []:
                if os.path.isdir(tree.locate(pods + entry["PodUID"])):
                    request = _of_allocation(base64.b64decode(entry.get("AllocResp") or ""))
                    if request:
                        yield (entry["PodUID"], entry["ContainerName"]), request


def _of_allocation(response: bytes) -> Optional[Request]:
    """Return the request in a ContainerAllocateResponse. A CDI name wins over the variable beside it."""
    names = [protobuf.text(device, 1) for device in protobuf.every(response, 5)]
    mounts = [protobuf.text(mount, 1) for mount in protobuf.every(response, 2)]
    return (
        _by_annotation("cdi" if names else "cdi-annotation", protobuf.mapping(response, 4))
        or _request("cdi", names)
        or _by_toolkit(protobuf.mapping(response, 1), mounts)
    )
