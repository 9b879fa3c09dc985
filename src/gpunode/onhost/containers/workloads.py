"""The containers that run under a containerd or CRI-O, and how each of them asked for its GPUs."""

import glob
import json
import os
import time
from typing import Any, Callable, Dict, List, Optional

from ..engines import cri
from ..system import processes
from ..system.container_root import has_gpu_devices
from ..system.tree import Tree
from . import crio_workloads, gpu_grants
from .gpu_grants import Container

CRI = "io.kubernetes.cri."
MAX_TIMEOUTS = 4


class _Engine:
    """Queries to one containerd. They stop if it hangs, or each container would wait for it in turn."""

    def __init__(self, socket: str) -> None:
        self.socket = socket
        self._timeouts = 0
        self._handlers: Dict[str, Optional[str]] = {}

    @property
    def is_given_up(self) -> bool:
        return self._timeouts >= MAX_TIMEOUTS

    def ask(self, lookup: Callable[..., Any], *keys: str) -> Any:
        if self.is_given_up:
            return None
        began = time.monotonic()
        answer = lookup(self.socket, *keys)
        timed_out = answer is None and time.monotonic() - began >= cri.LOOKUP_SECONDS
        self._timeouts = self._timeouts + 1 if timed_out else 0
        return answer

    def pod_handler(self, pod: str) -> Optional[str]:
        if pod not in self._handlers:
            self._handlers[pod] = self.ask(cri.pod_handler, pod)
        return self._handlers[pod]


def running(tree: Tree) -> List[Container]:
    """Return the running containers, read from their bundles, which exist even while the engine is down."""
    namespaces = {
        os.path.dirname(shim["folder"]): shim["flags"].get("address", "")
        for shim in processes.find("containerd-shim", ["address"])
    }
    bundles = [
        (os.path.dirname(path), socket)
        for directory, socket in sorted(namespaces.items())
        for path in sorted(glob.glob(glob.escape(directory) + "/*/init.pid"))
    ]
    found = crio_workloads.running(tree)
    engines = {socket: _Engine(socket) for socket in namespaces.values()}
    for bundle, socket in bundles:
        try:
            container = _describe(tree, bundle, engines[socket])
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue  # It is just starting or ending.
        if container:
            found.append(container)
    # gpunode's own way in is no workload, and its privileged /dev would count as a use of the GPUs.
    found = [one for one in found if gpu_grants.SHELL_VARIABLE not in gpu_grants.environment(one.spec)]
    # The watch uses no GPU either, but it stays listed, since a restart that stops pods would end it.
    for one in found:
        if gpu_grants.WATCH_VARIABLE in gpu_grants.environment(one.spec):
            one.workload.update(has_gpu_devices=False, asks_by=[])
    return sorted(found, key=lambda container: str(container.workload["name"]))


def any_got_gpus_since(tree: Tree, then: float) -> bool:
    workloads = (container.workload for container in running(tree))
    return any(workload["has_gpu_devices"] and workload["started"] > then for workload in workloads)


def _describe(tree: Tree, bundle: str, engine: _Engine) -> Optional[Container]:
    pid = int(tree.text_or_empty(bundle + "/init.pid"))
    spec = json.loads(tree.text_or_empty(bundle + "/config.json"))
    notes = spec.get("annotations") or {}
    if notes.get(CRI + "container-type") == "sandbox" or not _is_alive(pid, bundle):
        return None
    namespace, identity = bundle.split("/")[-2:]
    pod = [notes.get(CRI + key) for key in ("sandbox-namespace", "sandbox-name", "container-name")]
    programs = [tree.text_or_empty(bundle + "/runtime"), *gpu_grants.hooks(spec)]
    toolkit = next((path for path in programs if "nvidia-container-runtime" in path), "")
    handler, original, asks_by = None, None, gpu_grants.requests(spec)
    has_devices = has_gpu_devices(pid)
    # Under an nvidia default, most containers pass through the toolkit untouched, and cost no call.
    may_use_gpus = asks_by or has_devices or gpu_grants.VARIABLE in gpu_grants.environment(spec)
    if may_use_gpus and CRI + "sandbox-id" in notes:
        handler = engine.pod_handler(notes[CRI + "sandbox-id"])
    if may_use_gpus and toolkit:
        # The toolkit rewrites the bundle's copy, and sets the variable in it to "void".
        original = engine.ask(cri.original_spec, namespace, identity)
        if original:
            asks_by = gpu_grants.requests(original)
        elif has_devices and not asks_by:
            asks_by = ["envvar"]  # It has GPUs and shows no request, so assume that it used the variable.
    capabilities = spec["process"].get("capabilities") or {}
    workload = {
        "id": identity,
        "name": "/".join(filter(None, pod)) or f"{namespace}/{identity[:12]}",
        "namespace": namespace,
        "socket": engine.socket,
        "handler": handler,
        "toolkit": toolkit,
        "has_gpu_devices": has_devices,
        "asks_by": asks_by,
        "started": os.path.getmtime(bundle + "/init.pid"),
        "privileged": "CAP_SYS_ADMIN" in (capabilities.get("bounding") or []),
    }
    return Container(workload, pid, spec, original or spec, bool(may_use_gpus) and engine.is_given_up)


def _is_alive(pid: int, bundle: str) -> bool:
    """Return whether the container runs. Its bundle outlasts it a while, and its PID may be reused."""
    stat = processes.stat_of(pid)
    if not stat:
        return False
    is_in_its_cgroup = os.path.basename(bundle) in processes.read_proc(pid, "cgroup")
    return is_in_its_cgroup or processes.read_proc(int(stat[1]), "comm").startswith("containerd-shim")
