"""Runs a test container under containerd.

CRI starts a pod on the handler and prepares the container, which takes a moment. The probe may take many
seconds, and a kubelet would stop it. So containerd runs a copy of that container, which CRI does not list.
"""

import contextlib
import json
from functools import partial
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from ..engines import protobuf
from ..engines.protobuf import entries, message
from ..engines.unix_grpc import Refused, request
from ..failure import Failure
from ..system.tree import Tree
from . import cri_pod
from .container_bundle import Bundle

CONTAINERS = "/containerd.services.containers.v1.Containers/"
SNAPSHOTS = "/containerd.services.snapshots.v1.Snapshots/"
TASKS = "/containerd.services.tasks.v1.Tasks/"
SPEC_TYPE = "types.containerd.io/opencontainers/runtime-spec/1/Spec"
LABEL = "gpunode-check"
SIGKILL = 9
DEFAULT_SANDBOX = "registry.k8s.io/pause:"
# The fields of the runc shim's options, by their names in a handler's table.
RUNC_OPTIONS = {"nopivotroot": 1, "nonewkeyring": 2, "shimcgroup": 3, "root": 7}
NO_POD = "containerd ran it outside a pod, because the sandbox image is not on this host yet"


class Container(NamedTuple):
    runtime: bytes  # The shim's name and its options.
    snapshotter: str
    spec: Dict[str, Any]


def run(bundle: Bundle, engine: Dict[str, Any], name: str, result: Dict[str, Any]) -> str:
    """Run the test container with the handler `name`, and return what it printed."""
    socket, handler = bundle.request["socket"], engine["handlers"][name]
    status = request(socket, cri_pod.RUNTIME + "Status", (1, True))
    config = json.loads(protobuf.mapping(status, 2)["config"])
    entry = config["containerd"]["runtimes"][name]
    image = _sandbox_image(socket, config.get("sandboxImage") or bundle.request.get("sandbox_image"))
    if image:
        copy = partial(_copy, socket, bundle)
        container = cri_pod.with_container(socket, bundle, image, handler["systemd_cgroup"], copy)
        if container is None:
            raise Failure("its pod was stopped each time before the container was created")
    elif entry.get("baseRuntimeSpec"):
        raise Failure(
            "the runtime's base_runtime_spec applies only to pods, and the sandbox image is not on this host"
        )
    else:
        result["note"] = NO_POD
        # containerd 2 does not say which snapshotter is its default. This one works everywhere.
        snapshotter = entry.get("snapshotter") or config["containerd"].get("snapshotter") or "native"
        spec = bundle.spec("rootfs", handler["systemd_cgroup"])
        container = Container(_runtime(entry, handler), snapshotter, spec)
    logs = _logs(bundle, handler["shim"])
    _run_task(socket, bundle.name, container, entry.get("runtimePath") or "", logs)
    return Tree().text_or_empty(bundle.output) + Tree().text_or_empty(bundle.errors)


def _logs(bundle: Bundle, shim: str) -> List[str]:
    """Return the task's stdout and stderr. runc's shim closes a shared file early, and so can lose stderr."""
    if not shim.startswith("io.containerd.runc."):
        return ["file://" + bundle.output] * 2
    for path in (bundle.output, bundle.errors):
        open(path, "w").close()  # Without a scheme, the shim takes only a file that exists.
    return [bundle.output, bundle.errors]


def _sandbox_image(socket: str, named: Optional[str]) -> Optional[str]:
    """Return the sandbox image's name, or None if a pod would have to pull it."""
    if named:
        return named if cri_pod.has_image(socket, named) else None
    return next((name for name in cri_pod.image_names(socket) if name.startswith(DEFAULT_SANDBOX)), None)


def _copy(socket: str, bundle: Bundle, original: bytes) -> Container:
    """Return the container as CRI has prepared it, without its ties to the pod."""
    record = protobuf.part(request(socket, CONTAINERS + "Get", (1, original)), 1)
    spec = json.loads(protobuf.text(record, 5, 2))
    pod, linux = spec["annotations"]["io.kubernetes.cri.sandbox-id"], spec["linux"]
    spec["annotations"] = {
        key: value for key, value in spec["annotations"].items() if not key.startswith("io.kubernetes.cri.")
    }
    spec["mounts"] = [mount for mount in spec["mounts"] if pod not in mount.get("source", "")]
    linux["namespaces"] = [{"type": namespace["type"]} for namespace in linux["namespaces"]]
    linux["cgroupsPath"] = bundle.cgroup(by_systemd=":" in linux["cgroupsPath"])
    return Container(protobuf.part(record, 4), protobuf.text(record, 6), spec)


def _runtime(entry: Dict[str, Any], handler: Dict[str, Any]) -> bytes:
    """Encode the handler's shim and options as CRI would pass them."""
    given = {key.lower(): value for key, value in (entry.get("options") or {}).items()}
    if handler["shim"] == "io.containerd.runtime.v1.linux":
        kind = "containerd.linux.runc.RuncOptions"
        options = message((1, handler["binary"]), (4, handler["systemd_cgroup"]))
    elif handler["shim"].startswith("io.containerd.runc."):
        kind = "containerd.runc.v1.Options"
        others = ((number, given[key]) for key, number in RUNC_OPTIONS.items() if key in given)
        options = message((6, handler["binary"]), (9, handler["systemd_cgroup"]), *others)
    else:
        kind = "runtimeoptions.v1.Options"
        options = message((1, given.get("typeurl", "")), (2, given.get("configpath", "")))
    return message((1, handler["shim"]), (2, message((1, kind), (2, options))))


def _run_task(socket: str, name: str, container: Container, shim_path: str, logs: List[str]) -> None:
    record = message(
        (1, name),
        *entries(2, {LABEL: "true"}),
        (4, container.runtime),
        (5, message((1, SPEC_TYPE), (2, json.dumps(container.spec)))),
        (6, container.snapshotter),
        (7, name),
    )
    # The record comes first: it keeps the empty snapshot from the garbage collector, so no lease is needed.
    request(socket, CONTAINERS + "Create", (1, record))
    mounts = protobuf.every(request(socket, SNAPSHOTS + "Prepare", (1, container.snapshotter), (2, name)), 1)
    rootfs = [(3, mount) for mount in mounts]
    request(socket, TASKS + "Create", (1, name), *rootfs, (5, logs[0]), (6, logs[1]), (10, shim_path))
    request(socket, TASKS + "Start", (1, name))
    request(socket, TASKS + "Wait", (1, name))
    request(socket, TASKS + "Delete", (1, name))  # It returns once all the output is written.


def remove(socket: str, engine: Dict[str, Any], is_wanted: Callable[[str], bool]) -> None:
    cri_pod.remove(socket, is_wanted)
    for record in protobuf.every(request(socket, CONTAINERS + "List", (1, f'labels."{LABEL}"')), 1):
        name = protobuf.text(record, 1)
        if not is_wanted(name):
            continue
        with contextlib.suppress(Refused):  # It has no task, or that has ended.
            request(socket, TASKS + "Kill", (1, name), (3, SIGKILL), (4, True))
            request(socket, TASKS + "Wait", (1, name))
        with contextlib.suppress(Refused):
            request(socket, TASKS + "Delete", (1, name))
        with contextlib.suppress(Refused):
            request(socket, SNAPSHOTS + "Remove", (1, protobuf.part(record, 6)), (2, name))
        with contextlib.suppress(Refused):
            request(socket, CONTAINERS + "Delete", (1, name))
