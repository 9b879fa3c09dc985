"""Finds the containers that `systemctl daemon-reload` would cut off from their GPUs.

A reload makes systemd write each scope's device rules afresh, from what it was told when the
container started. Access that a hook granted behind its back is lost.
"""

import glob
import os
import re
from functools import lru_cache, partial
from typing import Dict, List, Tuple

from ..system.container_root import ContainerRoot, has_gpu_devices
from ..system.processes import Mount, mounts_of, pids, unit_of
from ..system.tree import Tree
from . import device_access


def containers_at_risk(tree: Tree) -> List[str]:
    """Return the scopes that can use a GPU device which their own rules do not allow."""
    at_risk, seen = set(), set()
    rules = lru_cache(None)(partial(_rules, tree))
    cgroups = lru_cache(None)(lambda: device_access.cgroup_mounts(mounts_of(os.getpid())))
    # Each /dev is looked at once. A scope's processes mostly share one, and monitors share the host's.
    devices_in: Dict[Tuple[str, str], device_access.Numbers] = {}
    for pid in pids():
        scope = unit_of(pid, ".scope")
        if not scope:
            continue
        try:
            view = (os.readlink(f"/proc/{pid}/ns/mnt"), os.readlink(f"/proc/{pid}/root"))
            if (scope, view) in seen:
                continue
            devices = devices_in[view] if view in devices_in else _devices_of(pid)
        except OSError:
            continue
        unlisted = {path: number for path, number in devices.items() if not _allows(rules(scope), *number)}
        if unlisted and _can_use_any(pid, unlisted, cgroups()):
            at_risk.add(scope)
        # A process that has ended meanwhile says nothing about the others in its scope.
        if os.path.exists(f"/proc/{pid}/ns/mnt"):
            seen.add((scope, view))
            devices_in[view] = devices
    return sorted(at_risk)


def _devices_of(pid: int) -> device_access.Numbers:
    return ContainerRoot(pid).gpu_devices() if has_gpu_devices(pid) else {}


def _can_use_any(pid: int, devices: device_access.Numbers, cgroups: List[Mount]) -> bool:
    """Return whether the process can use, and so could lose, any of the devices. True if unknown."""
    try:
        return len(device_access.denied(pid, devices, cgroups)) < len(devices)
    except (OSError, ValueError):
        return True


def _rules(tree: Tree, scope: str) -> List[str]:
    """Return the devices that systemd would let the scope write to."""
    unit = "/run/systemd/transient/" + scope
    text = "\n".join(map(tree.text_or_empty, [unit, *sorted(glob.glob(glob.escape(unit) + ".d/*.conf"))]))
    allowed: List[str] = []
    for entry in re.findall(r"(?m)^DeviceAllow=(.*)$", text):
        device, _, rights = entry.partition(" ")
        if not device:
            allowed = []
        elif "w" in rights or not rights:
            allowed.append(device)
    policy = ["auto", *re.findall(r"(?m)^DevicePolicy=(\w+)", text)][-1]
    return ["char-*"] if policy == "auto" and not allowed else allowed


def _allows(rules: List[str], major: int, minor: int) -> bool:
    return not {"char-*", f"char-{major}", f"/dev/char/{major}:{minor}"}.isdisjoint(rules)
