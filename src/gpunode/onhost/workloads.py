"""The containers that run under a containerd or CRI-O, and how each of them asked for its GPUs."""

import glob
import json
import os
from typing import Any, Dict, List, Optional

from . import cri, crio_workloads, processes
from .container_bundle import MOUNT_REQUEST
from .tree import Tree

CRI = "io.kubernetes.cri."


def running(tree: Tree) -> List[Dict[str, Any]]:
    """From the shims' bundles, which are there even while the engine is down."""
    namespaces = {
        os.path.dirname(shim["folder"]): shim["flags"].get("address", "")
        for shim in processes.find("containerd-shim", ["address"])
    }
    bundles = [
        (os.path.dirname(path), socket)
        for folder, socket in sorted(namespaces.items())
        for path in sorted(glob.glob(glob.escape(folder) + "/*/init.pid"))
    ]
    found = crio_workloads.running(tree, _requests)
    for bundle, socket in bundles:
        try:
            workload = _describe(tree, bundle, socket)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue  # It is just starting or ending.
        if workload:
            found.append(workload)
    return sorted(found, key=lambda workload: str(workload["name"]))


def any_got_gpus_since(tree: Tree, time: float) -> bool:
    return any(one["has_gpu_devices"] and one["started"] > time for one in running(tree))


def _describe(tree: Tree, bundle: str, socket: str) -> Optional[Dict[str, Any]]:
    pid = int(tree.text_or_empty(bundle + "/init.pid"))
    spec = json.loads(tree.text_or_empty(bundle + "/config.json"))
    notes = spec.get("annotations") or {}
    if notes.get(CRI + "container-type") == "sandbox" or not os.path.exists("/proc/{}".format(pid)):
        return None
    namespace, identity = bundle.split("/")[-2:]
    pod = [notes.get(CRI + key) for key in ("sandbox-namespace", "sandbox-name", "container-name")]
    hooks = [hook["path"] for stage in (spec.get("hooks") or {}).values() for hook in stage or []]
    programs = [tree.text_or_empty(bundle + "/runtime"), *hooks]
    toolkit = next((path for path in programs if "nvidia-container-runtime" in path), "")
    handler, asks_by = None, _requests(spec)
    has_gpu_devices = bool(glob.glob("/proc/{}/root/dev/nvidia*".format(pid)))
    if toolkit:
        handler = cri.pod_handler(socket, notes[CRI + "sandbox-id"]) if CRI + "sandbox-id" in notes else None
        # The toolkit rewrites the bundle's copy, and sets the variable in it to "void".
        original = cri.original_spec(socket, namespace, identity)
        # So with no answer, one that has GPUs and shows no request is taken to have used the variable.
        asks_by = _requests(original) if original else asks_by or ["envvar"] * has_gpu_devices
    capabilities = spec["process"].get("capabilities") or {}
    return {
        "id": identity,
        "name": "/".join(filter(None, pod)) or "{}/{}".format(namespace, identity[:12]),
        "namespace": namespace,
        "socket": socket,
        "handler": handler,
        "toolkit": toolkit,
        "has_gpu_devices": has_gpu_devices,
        "asks_by": asks_by,
        "started": os.path.getmtime(bundle + "/init.pid"),
        "privileged": "CAP_SYS_ADMIN" in (capabilities.get("bounding") or []),
    }


def _requests(spec: Dict[str, Any]) -> List[str]:
    environment = dict(entry.partition("=")[::2] for entry in spec["process"].get("env") or [])
    is_old_image = "CUDA_VERSION" in environment and "NVIDIA_REQUIRE_CUDA" not in environment
    named = environment.get("NVIDIA_VISIBLE_DEVICES", "all" if is_old_image else "")
    ways = {
        "envvar": named not in ("", "void", "none", MOUNT_REQUEST),
        "volume-mounts": any(
            mount.get("source") == "/dev/null" and mount["destination"].startswith(MOUNT_REQUEST + "/")
            for mount in spec.get("mounts") or []
        ),
    }
    return sorted(way for way, is_used in ways.items() if is_used)
