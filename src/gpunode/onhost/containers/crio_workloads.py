"""The containers that run under CRI-O, read from their bundles, which exist even while it is down."""

import json
import os
from typing import Any, Dict, List, Optional

from ..system import processes
from ..system.container_root import has_gpu_devices
from ..system.tree import Tree
from . import gpu_grants
from .gpu_grants import Container, Spec

OWNER = "crio"  # In place of a socket, which no bundle names.
USUAL_STORE = "/run/containers/storage"
NOTE = "io.kubernetes.cri-o."
# The flags of conmon, then those of conmon-rs.
MONITOR_FLAGS = ["b", "r", "root", "persist-dir", "runtime", "runtime-root"]


def running(tree: Tree) -> List[Container]:
    monitors = {monitor["pid"]: monitor for monitor in processes.find("(crio-)?conmon(rs)?", MONITOR_FLAGS)}
    bundles = {monitor["flags"]["b"] for monitor in monitors.values() if "b" in monitor["flags"]}
    # One conmon-rs serves a whole pod, and names none of its bundles.
    if any("b" not in monitor["flags"] for monitor in monitors.values()):
        bundles.update(tree.glob_or_empty(USUAL_STORE + "/*-containers/*/userdata"))
    found = []
    for bundle in sorted({os.path.realpath(bundle) for bundle in bundles}):
        try:
            container = _describe(tree, bundle, monitors)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue  # It is just starting, or has ended.
        if container:
            found.append(container)
    return found


def _spec(tree: Tree, directory: str) -> Spec:
    text = tree.text_or_empty(directory + "/config.json") if directory else ""
    return dict(json.loads(text or "{}"))


def _describe(tree: Tree, bundle: str, monitors: Dict[int, Dict[str, Any]]) -> Optional[Container]:
    spec, (store, identity, _) = _spec(tree, bundle), bundle.rsplit("/", 2)
    notes, pid = spec["annotations"], int(tree.text_or_empty(bundle + "/pidfile"))
    # Podman has the same monitor and store, and the PID of a container that ended may be in use again.
    is_ours = notes["io.container.manager"] == "cri-o" and identity in processes.read_proc(pid, "cgroup")
    if not is_ours or notes[NOTE + "ContainerType"] == "sandbox":
        return None
    monitor = monitors[processes.parent_of(pid)]
    flags = monitor["flags"]
    runtime = flags.get("r") or flags.get("runtime", "")
    programs = [runtime, *gpu_grants.hooks(spec)]
    toolkit = next((path for path in programs if "nvidia-container-runtime" in path), "")
    has_devices = has_gpu_devices(pid)
    # The toolkit rewrites the bundle's copy of the spec. CRI-O keeps a second one.
    original = _spec(tree, flags.get("persist-dir", ""))
    assumed = ["envvar"] if toolkit and has_devices and not original else []
    pod = _spec(tree, f"{store}/{notes[NOTE + 'SandboxID']}/userdata").get("annotations", {})
    _, container, pod_name, namespace = notes[NOTE + "Name"].split("_")[:4]
    workload = {
        "id": identity,
        "name": "/".join([namespace, pod_name, container]),
        "namespace": "k8s.io",
        "socket": OWNER,
        "handler": pod.get(NOTE + "RuntimeHandler"),
        "toolkit": toolkit,
        "has_gpu_devices": has_devices,
        "asks_by": gpu_grants.requests(original or spec) or assumed,
        "started": os.path.getmtime(tree.locate(bundle + "/pidfile")),
        "privileged": "CAP_SYS_ADMIN" in ((spec["process"].get("capabilities") or {}).get("bounding") or []),
        "runtime": runtime,
        "runtime_root": flags.get("root") or flags.get("runtime-root", ""),
        "unit": monitor["unit"],
    }
    return Container(workload, pid, spec, original or spec)
