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


def survey(tree: Tree, containers: List[Container], examined: List[Dict[str, Any]]) -> List[Request]:
    """Each way once. `examined` describes the containers that have a GPU or should have one."""
    allotted = dict(_allotments(tree))
    waiting = dict(allotted)
    by_id, found = {one["id"]: one for one in examined}, []
    for container in containers:
        seen = by_id.get(container.workload["id"])
        if seen is None:
            continue
        with contextlib.suppress(*MALFORMED):
            place = gpu_grants.place_in_pod(container.request) or ("", "")
            waiting.pop(place, None)
            request = allotted.get(place) or _of_container(tree, container, seen)
            if request and (request["by"] not in ("envvar", "volume-mounts") or _needs_toolkit(seen)):
                is_privileged = request["by"] == "envvar" and container.workload["privileged"]
                by = "privileged" if is_privileged else request["by"]
                socket = container.workload["socket"] if seen["engine"] == "containerd" else seen["engine"]
                found.append(dict(request, by=by, engine=socket, handler=_handler(container)))
    found += filter(None, [*waiting.values(), *map(_of_plugin, containers)])
    return [one for number, one in enumerate(found) if one not in found[:number]]


def _of_plugin(container: Container) -> Optional[Request]:
    """How a device plugin will have its pods ask, if its variables say so. One that uses CDI has a spec."""
    with contextlib.suppress(*MALFORMED):
        variables = gpu_grants.environment(container.spec)
        strategies = set(variables["DEVICE_LIST_STRATEGY"].split(","))
        if "device-plugin" in container.workload["name"] and strategies <= {"envvar", "volume-mounts"}:
            by = "volume-mounts" if "volume-mounts" in strategies else "envvar"
            return {"by": by, "form": "index" if variables.get("DEVICE_ID_STRATEGY") == "index" else "uuid"}
    return None


def _needs_toolkit(seen: Dict[str, Any]) -> bool:
    """Not a container that has its GPUs by other means, nor one that only carries the variable along."""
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
    names = [
        re.sub("^cdi/", "", one[len(MOUNT_REQUEST) + 1 :]) for one in mounts if one.startswith(MOUNT_REQUEST)
    ]
    return _request("volume-mounts", names) or _request("envvar", variables.get(VARIABLE, "").split(","))


def _of_container(tree: Tree, container: Container, seen: Dict[str, Any]) -> Optional[Request]:
    if seen["grant"] == "docker":
        asked = gpu_grants.dockers_record(tree, container, "hostconfig.json")["DeviceRequests"]
        names = [name for one in asked if one.get("Driver") == "cdi" for name in one["DeviceIDs"]]
        return _request("cdi", names) if names else _request("gpus", ["all"])
    spec = container.request
    mounts = [one["destination"] for one in spec.get("mounts") or [] if one.get("source") == "/dev/null"]
    return _by_annotation("cdi-annotation", spec.get("annotations") or {}) or _by_toolkit(
        gpu_grants.environment(spec), mounts
    )


def _by_annotation(by: str, annotations: Dict[str, str]) -> Optional[Request]:
    prefixes = ((re.match(ANNOTATION, key), value) for key, value in annotations.items())
    requests = (_request(by, value.split(","), annotation=key.group()) for key, value in prefixes if key)
    return next(filter(None, requests), None)


def _allotments(tree: Tree) -> Iterator[Tuple[Tuple[str, str], Optional[Request]]]:
    """What the device plugin told the kubelet to give each container, but for pods that are gone."""
    for path in gpu_grants.CHECKPOINTS:
        pods = os.path.dirname(os.path.dirname(path)) + "/pods/"
        with contextlib.suppress(*MALFORMED):
            for entry in json.loads(tree.read(path).decode())["Data"]["PodDeviceEntries"] or []:
                if os.path.isdir(tree.locate(pods + entry["PodUID"])):
                    request = _of_allotment(base64.b64decode(entry.get("AllocResp") or ""))
                    if request:
                        yield (entry["PodUID"], entry["ContainerName"]), request


def _of_allotment(response: bytes) -> Optional[Request]:
    """`response` is a ContainerAllocateResponse. A CDI name in it wins over the variable beside it."""
    names = [protobuf.text(one, 1) for one in protobuf.every(response, 5)]
    mounts = [protobuf.text(one, 1) for one in protobuf.every(response, 2)]
    return (
        _by_annotation("cdi" if names else "cdi-annotation", protobuf.mapping(response, 4))
        or _request("cdi", names)
        or _by_toolkit(protobuf.mapping(response, 1), mounts)
    )
