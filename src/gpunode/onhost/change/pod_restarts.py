"""Restarts the containers of pods that have lost the access to their GPUs.

It stops the container's scope, and the kubelet starts a new one. Unlike deleting the pod, that also
works for a static pod, and under every engine.
"""

import time
from typing import Any, Dict, List

from ..containers import gpu_containers, reload_risk, workloads
from ..engines import services
from ..failure import UNFINISHED, Failure
from ..system.tree import Tree

SECONDS = 200  # systemd waits 90 for a container that ignores SIGTERM, and the kubelet may back off.
POLL_SECONDS = 1


def restart_cut_off(tree: Tree, names: List[str], has_reloaded: bool) -> None:
    """Restart those of the named containers that are cut off, and wait until each runs with access."""
    # After a reload, systemd 257 takes the access only when the next unit starts in the container's slice.
    doomed = reload_risk.containers_at_risk(tree) if names and has_reloaded else []
    running = [found for found in _running(tree, names) if found["scope"]]
    cut_off = [found for found in running if _is_cut_off(found) or found["scope"] in doomed]
    if not cut_off:
        return
    try:
        services.systemctl("stop", "--no-block", "--", *(container["scope"] for container in cut_off))
        _await_successors(tree, cut_off)
    except Failure as error:
        raise Failure(f"Every other change was made, but {error}.", UNFINISHED) from error


def _await_successors(tree: Tree, stopped: List[Dict[str, Any]]) -> None:
    """Wait until each container has been up for a while: a device plugin must register with the kubelet."""
    deadline = time.monotonic() + SECONDS
    names, old_ids = [old["name"] for old in stopped], {old["id"] for old in stopped}
    first_seen: Dict[str, float] = {}
    while True:
        now = time.monotonic()
        working = [new for new in _running(tree, names) if new["id"] not in old_ids and not _is_cut_off(new)]
        ages = {container["name"]: now - first_seen.setdefault(container["id"], now) for container in working}
        waiting = [name for name in names if ages.get(name, 0) < services.STEADY_SECONDS]
        if not waiting:
            return
        if now > deadline:
            raise Failure(
                f"{', '.join(waiting)} did not come back with access to the GPUs in {SECONDS} seconds. "
                "See `kubectl describe pod` and the kubelet's log"
            )
        time.sleep(POLL_SECONDS)


def _running(tree: Tree, names: List[str]) -> List[Dict[str, Any]]:
    found = gpu_containers.collect(tree, workloads.running(tree))["containers"] if names else []
    return [container for container in found if container["name"] in names]


def _is_cut_off(container: Dict[str, Any]) -> bool:
    return "/dev/nvidiactl" in container.get("denied", [])
