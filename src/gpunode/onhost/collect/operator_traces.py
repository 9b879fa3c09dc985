"""What the GPU Operator's pods leave on a host. Their processes run in containers, so names prove nothing."""

import glob
import json
import os
import re
import time
from typing import Any, Dict, Iterable, List, Optional, Set

from ..system import processes, service_logs
from ..system.tree import Tree, is_same_file

RUN = "/run/nvidia"
# Each is locked for as long as its container works. A killed one leaves the file, but not the lock.
PID_FILES = {
    "driver": [RUN + "/nvidia-driver.pid"],
    "toolkit": [RUN + "/toolkit/toolkit.pid", RUN + "/toolkit.pid"],
}
LOCK_DESCRIPTORS = range(3, 16)  # The pid file is among the first that either opens.
# The kubelet keeps these over a reboot and while a container is down, and removes them with the pod.
POD_LOGS = "/var/log/pods"
KUBELETS_PODS = "/var/lib/kubelet/pods"
POD_NAMES = {
    "driver": r"nvidia-(driver-daemonset|v?gpu-driver)-",
    "toolkit": r"nvidia-container-toolkit-daemonset-",
    "other": r"nvidia-operator-validator-|gpu-operator-",
}
# The only variables that leave the host.
SWITCHES = (
    "RUNTIME",
    "ROOT",
    "TOOLKIT_INSTALL_DIR",
    "NO_RUNTIME_CONFIG",
    "CRIO_CONFIG_MODE",
    "ENABLE_NRI_PLUGIN",
    "CDI_ENABLED",
    "ENABLE_CDI",
    "CDI_OUTPUT_DIR",
    "NVIDIA_RUNTIME_NAME",
    "CONTAINERD_RUNTIME_CLASS",
    "DOCKER_RUNTIME_NAME",
    "NVIDIA_RUNTIME_SET_AS_DEFAULT",
    "CONTAINERD_SET_AS_DEFAULT",
    "DOCKER_SET_AS_DEFAULT",
)
PATHS = (
    "RUNTIME_CONFIG",
    "CONTAINERD_CONFIG",
    "DOCKER_CONFIG",
    "CRIO_CONFIG",
    "RUNTIME_DROP_IN_CONFIG",
    "NRI_SOCKET",
)


def operator_traces(tree: Tree, seen: Iterable[str] = ()) -> Dict[str, Any]:
    """Describe the Operator's traces. `seen` are the paths that the rest of the snapshot covers."""
    now = time.time()
    kernel_start = now - float(tree.text_or_empty("/proc/uptime").partition(" ")[0] or 0)
    directories = sorted({directory for path in seen for directory in (path, os.path.dirname(path))})
    holders = {part: _holder(paths, kernel_start, directories) for part, paths in PID_FILES.items()}
    marks = [RUN + "/toolkit", RUN + "/validations", *glob.glob(RUN + "/validations/*-ready")]
    return {
        "now": now,
        # The kernel is older than a host that is itself a container.
        "booted": _started(1, kernel_start) or kernel_start,
        "holders": {part: holder for part, holder in holders.items() if holder},
        "pods": _pods(),
        "marks": {path: changed for path, changed in zip(marks, map(_changed, marks)) if changed},
        "plugin_roots": _plugin_roots(),
        "binary_users": _binary_users(tree),
    }


def part_of(pod: str) -> str:
    """Return which part of the Operator a pod is, or an empty string if it is not the Operator's."""
    return next((part for part, pattern in POD_NAMES.items() if re.match(pattern, pod)), "")


def _changed(path: str) -> Optional[float]:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return None


def _started(pid: int, kernel_start: float) -> Optional[float]:
    fields = processes.stat_of(pid)
    return kernel_start + int(fields[19]) / os.sysconf("SC_CLK_TCK") if fields else None


def _holds_lock(pid: int, path: str) -> bool:
    """Return whether the process locks the file. The pid in it, or in /proc/locks, may not be ours to see."""
    for number in LOCK_DESCRIPTORS:
        # The name comes first, since a stat of any other file might hang on a dead mount.
        has_the_name = processes.read_link(pid, f"fd/{number}").endswith(os.path.basename(path))
        if has_the_name and is_same_file(f"/proc/{pid}/fd/{number}", path):
            return "\nlock:" in processes.read_proc(pid, f"fdinfo/{number}")
    return False


def _holder(paths: List[str], kernel_start: float, directories: List[str]) -> Optional[Dict[str, Any]]:
    """Describe the oldest process that holds the lock. The other holders are its children."""
    holding = [
        (_started(pid, kernel_start) or 0, pid)
        for path in filter(os.path.exists, paths)
        for pid in processes.pids()
        if _holds_lock(pid, path)
    ]
    if not holding:
        return None
    started, pid = min(holding)
    variables = processes.environment_of(pid)
    paths_on_host = {name: _on_host(pid, variables[name]) for name in PATHS if variables.get(name)}
    return {
        "started": started,
        "switches": {name: variables[name] for name in SWITCHES if name in variables},
        "paths": {name: path for name, path in paths_on_host.items() if path},
        "aliases": {path: _aliases(path, directories) for path in paths_on_host.values() if path},
        "absent": sorted(path for path in paths_on_host.values() if path and not os.path.exists(path)),
    }


def _aliases(path: str, directories: List[str]) -> List[str]:
    """Return a file's other names. Mounts show real directories, but MicroK8s names its own by a link."""
    real, name = os.path.split(path)
    return [os.path.join(other, name) for other in directories if other != real and is_same_file(other, real)]


def _moved(path: str, old: str, new: str) -> Optional[str]:
    is_inside = (path + "/").startswith(old.rstrip("/") + "/")
    return os.path.normpath(os.path.join(new, os.path.relpath(path, old))) if is_inside else None


def _on_host(pid: int, path: str) -> str:
    """Return the host's name for a path in a container, or an empty string if only the container has it."""
    directory, name = os.path.split(os.path.normpath(path))
    candidates = [directory] + [
        _moved(inside, ours.root, ours.place)
        for theirs in processes.mounts_of(pid)
        for inside in filter(None, [_moved(directory, theirs.place, theirs.root)])
        for ours in processes.mounts_of(os.getpid())
        if ours.device == theirs.device
    ]
    for candidate in filter(None, candidates):
        if is_same_file(candidate, f"/proc/{pid}/root{directory}"):
            return os.path.join(candidate, name)
    return ""


def _pods() -> List[Dict[str, Any]]:
    found = []
    directories = sorted(glob.glob(POD_LOGS + "/*_*_*"))
    # A directory of logs can outlast its pod. A kubelet with another root directory has none of them here.
    current = [path for path in directories if os.path.isdir(KUBELETS_PODS + "/" + path.rpartition("_")[2])]
    for directory in current or directories:
        namespace, name = os.path.basename(directory).split("_")[:2]
        created = _changed(directory) if part_of(name) else None
        if created is None:
            continue
        # A container's log is named for the number of its restarts.
        logs = (re.search(r"/(\d+)\.log$", path) for path in glob.glob(glob.escape(directory) + "/*/*.log"))
        restarts, newest = max(((int(log.group(1)), log.string) for log in logs if log), default=(0, ""))
        attempts = map(_changed, glob.glob(glob.escape(directory) + "/*"))
        found.append(
            {
                "namespace": namespace,
                "name": name,
                "created": created,
                "last_start": max(filter(None, attempts), default=created),
                "restarts": restarts,
                "previous_start": _first_line_time(f"{os.path.dirname(newest)}/{restarts - 1}.log"),
                "logs": directory,
            }
        )
    return found


def _first_line_time(log: str) -> Optional[float]:
    try:
        with open(log, "rb") as file:
            return service_logs.parse_time(file.read(40).decode("ascii", "replace"))
    except OSError:
        return None


def _plugin_roots() -> List[str]:
    """Return the roots under which the running device plugins tell the kubelet to find device nodes."""
    environments = map(processes.environment_of, processes.named("nvidia-device-p"))
    roots = {env.get("NVIDIA_DEV_ROOT") or env.get("NVIDIA_DRIVER_ROOT") or "/" for env in environments}
    return sorted(roots)


def _binary_users(tree: Tree) -> Dict[str, List[str]]:
    """Return the pods of each Operator binary. A shim runs it again to stop a container or a sandbox."""
    users: Dict[str, Set[str]] = {}
    for directory in {os.path.dirname(shim["folder"]) for shim in processes.find("containerd-shim", [])}:
        for bundle in glob.glob(glob.escape(directory) + "/*"):
            binary = tree.text_or_empty(bundle + "/runtime")
            if "/toolkit/" in binary:
                users.setdefault(binary, set()).add(_pod_of(tree, bundle))
    return {binary: sorted(pods) for binary, pods in users.items()}


def _pod_of(tree: Tree, bundle: str) -> str:
    try:
        notes = json.loads(tree.text_or_empty(bundle + "/config.json"))["annotations"]
        return "/".join(notes["io.kubernetes.cri.sandbox-" + key] for key in ("namespace", "name"))
    except (ValueError, KeyError, TypeError):
        return os.path.basename(bundle)[:12]
