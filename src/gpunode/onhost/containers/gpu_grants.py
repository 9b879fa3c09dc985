"""Who gave a container a GPU. `NVIDIA_VISIBLE_DEVICES=all` proves nothing: every CUDA image sets it."""

import base64
import json
import os
import re
from typing import Any, Dict, List, NamedTuple, Optional, Set, Tuple

from ..system.tree import Tree
from ..verify.container_bundle import MOUNT_REQUEST

Spec = Dict[str, Any]

# The kubelet's --root-dir does not move it. MicroK8s links the first directory to the second.
CHECKPOINTS = [
    directory + "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    for directory in ("", "/var/snap/microk8s/common")
]
CONTAINERD, CRIO_NAME = "io.kubernetes.cri.", "io.kubernetes.cri-o.Name"
VARIABLE = "NVIDIA_VISIBLE_DEVICES"
GPU_NODE = r"/dev/nvidia\d+"
# Not the Operator's management.nvidia.com, nor its network cards or IMEX channels.
CDI_GPU = r"(nvidia\.com/gpu|(runtime|k8s\.device-plugin)\.nvidia\.com/gpu|k8s\.gpu\.nvidia\.com/\w+)[=/]"
GPU_IDS = r"(\d+(:\d+)?|(GPU|MIG)-[\w/-]+)(,(\d+(:\d+)?|(GPU|MIG)-[\w/-]+))*"


class Container(NamedTuple):
    workload: Dict[str, Any]  # The only part that may leave the host.
    pid: int
    spec: Spec  # As runc got it.
    request: Spec  # As the engine made it, where that is known.
    is_unasked: bool = False  # Its engine had stopped answering, so its handler and request are unknown.


def environment(spec: Spec) -> Dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in spec["process"].get("env") or [])


def hooks(spec: Spec) -> List[str]:
    return [hook["path"] for stage in (spec.get("hooks") or {}).values() for hook in stage or []]


def _mounts(spec: Spec) -> List[Tuple[str, str]]:
    return [(one.get("source") or "", one["destination"]) for one in spec.get("mounts") or []]


def _mount_requests(spec: Spec) -> List[str]:
    return [
        place[len(MOUNT_REQUEST) + 1 :]
        for source, place in _mounts(spec)
        if source == "/dev/null" and place.startswith(MOUNT_REQUEST + "/")
    ]


def requests(spec: Spec) -> List[str]:
    """What the toolkit would take for a request, whether or not anyone meant it."""
    variables = environment(spec)
    is_old_image = "CUDA_VERSION" in variables and "NVIDIA_REQUIRE_CUDA" not in variables
    named = variables.get(VARIABLE, "all" if is_old_image else "")
    ways = {
        "envvar": named not in ("", "void", "none", MOUNT_REQUEST),
        "volume-mounts": _mount_requests(spec),
    }
    return sorted(way for way, is_used in ways.items() if is_used)


def has_all_devices(spec: Spec) -> bool:
    """A privileged container gets each device of the host, wanted or not."""
    linux = spec.get("linux") or {}
    rules = (linux.get("resources") or {}).get("devices") or []
    is_open = any(
        one["allow"] and one.get("type", "a") == "a" and one.get("major", -1) == -1 for one in rules
    )
    return is_open or (spec.get("annotations") or {}).get("io.podman.annotations.privileged") == "TRUE"


def nodes_in(spec: Spec) -> List[str]:
    """A rootless engine cannot make nodes, and mounts them."""
    made = [one["path"] for one in (spec.get("linux") or {}).get("devices") or []]
    return [path for path in made + [place for _, place in _mounts(spec)] if path.startswith("/dev/nvidia")]


def only_mounts_nodes(spec: Spec) -> bool:
    """A mount of a node, unlike a device of the spec, comes with no rule for the cgroup."""
    return bool(nodes_in(spec)) and not nodes_in(dict(spec, mounts=[]))


def kubelet_grants(tree: Tree) -> Optional[Set[Tuple[str, str]]]:
    """Pod UIDs with container names. None if the kubelet's record is there but cannot be read."""
    found = set()
    for path in CHECKPOINTS:
        try:
            for entry in json.loads(tree.read(path).decode())["Data"]["PodDeviceEntries"] or []:
                # A GPU resource can be renamed, and nvidia.com also has network cards and cards for VMs.
                has_uuids = re.search(r'"(GPU|MIG)-', json.dumps(entry["DeviceIDs"]))
                is_gpu = has_uuids or re.match(r"nvidia\.com/(gpu|mig-)", entry["ResourceName"])
                if is_gpu and b"/dev/vfio" not in base64.b64decode(entry.get("AllocResp") or ""):
                    found.add((entry["PodUID"], entry["ContainerName"]))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError, LookupError, TypeError):
            return None
    return found


def place_in_pod(spec: Spec) -> Optional[Tuple[str, str]]:
    """Its pod's UID and its name there."""
    notes = spec.get("annotations") or {}
    if CONTAINERD + "sandbox-uid" in notes:
        return notes[CONTAINERD + "sandbox-uid"], notes.get(CONTAINERD + "container-name", "")
    if CRIO_NAME in notes:
        _, name, _, _, uid, _ = notes[CRIO_NAME].split("_")
        return uid, name
    # Older containerd and cri-dockerd leave no such note, but the kubelet mounts a termination log.
    logs = (re.search(r"/pods/([^/]+)/containers/([^/]+)/[^/]+$", source) for source, _ in _mounts(spec))
    return next(((log.group(1), log.group(2)) for log in logs if log), None)


def dockers_record(tree: Tree, container: Container, name: str) -> Dict[str, Any]:
    """One of the files behind `docker inspect`, which are there even while dockerd is down."""
    for source, place in _mounts(container.spec):
        store = os.path.dirname(os.path.dirname(source))
        if place in ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf") and store.endswith("/containers"):
            return dict(
                json.loads(tree.text_or_empty("/".join([store, container.workload["id"], name])) or "{}")
            )
    return {}


def is_for_gpus(request: Dict[str, Any]) -> bool:
    """Whether one of a Docker container's DeviceRequests asks for NVIDIA's GPUs."""
    names = request.get("DeviceIDs") or []
    if request.get("Driver") == "cdi":
        return any(re.match(CDI_GPU, name) for name in names)
    wanted = {
        request.get("Driver") or "",
        *(word for group in request.get("Capabilities") or [] for word in group),
    }
    is_nvidias = "nvidia" in wanted or ("" in wanted and "gpu" in wanted)
    return is_nvidias and bool(request.get("Count") or set(names) - {"none", "void"})


def grant(tree: Tree, container: Container, by_kubelet: Set[Tuple[str, str]]) -> str:
    """The surest sign that it should have a GPU. Empty if there is none."""
    request, workload = container.request, container.workload
    if by_kubelet and place_in_pod(request) in by_kubelet:
        return "kubelet"
    variables = environment(request)
    # Whichever way dockerd serves --gpus, the spec shows it by one of these.
    if workload["namespace"].startswith("moby") and (VARIABLE in variables or workload["has_gpu_devices"]):
        asked = dockers_record(tree, container, "hostconfig.json").get("DeviceRequests") or []
        if any(map(is_for_gpus, asked)):
            return "docker"
    notes = [
        value for key, value in (request.get("annotations") or {}).items() if key.startswith("cdi.k8s.io/")
    ]
    names = [name for value in [*notes, variables.get(VARIABLE, "")] for name in value.split(",")]
    if any(re.match(CDI_GPU, name) for name in names):
        return "cdi"
    if any(re.fullmatch("all|{}|cdi/{}.+".format(GPU_IDS, CDI_GPU), one) for one in _mount_requests(request)):
        return "volume-mounts"
    # The toolkit's runtime adds nodes to the spec, also for an image's `all`.
    is_engines = request is not container.spec or not workload["toolkit"] or not workload["asks_by"]
    if (
        is_engines
        and not has_all_devices(request)
        and any(re.fullmatch(GPU_NODE, one) for one in nodes_in(request))
    ):
        return "devices"
    return "variable" if re.fullmatch(GPU_IDS, variables.get(VARIABLE, "")) else ""
