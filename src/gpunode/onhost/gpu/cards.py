"""What /sys and /proc say of each card, of NVSwitches, and of the processes that NVML names."""

import os
import re
from typing import Any, Dict, List

from ..system.commands import run
from ..system.processes import named, read_proc
from ..system.tree import Tree

FABRIC_MANAGER = "nv-fabricmanager"
NAME_LENGTH = 15  # The kernel cuts a process's name there.


def describe(tree: Tree, address: str) -> Dict[str, Any]:
    directory = "/sys/bus/pci/devices/" + address
    link = tree.locate(directory + "/driver", follow=False)
    information = tree.text_or_empty(f"/proc/driver/nvidia/gpus/{address}/information")
    nodes = ["/dev/nvidia" + minor for minor in re.findall(r"Device Minor:\s*(\d+)", information)]
    return {
        "address": address,
        "driver": os.path.basename(os.readlink(link)) if os.path.islink(link) else "",
        "is_virtual_function": os.path.lexists(tree.locate(directory + "/physfn", follow=False)),
        "is_excluded": bool(re.search(r"GPU (Excluded|Blacklisted):\s*Yes", information)),
        # Asks the device cgroup, and unlike an open does not wake the card.
        "is_denied": any(os.path.exists(node) and not os.access(node, os.R_OK | os.W_OK) for node in nodes),
    }


def fabric(tree: Tree, gpus: List[Dict[str, Any]]) -> Dict[str, Any]:
    """Count NVSwitches and, where there is a fabric, find Fabric Manager, also in a driver container."""
    switches = len(tree.glob("/proc/driver/nvidia-nvswitch/devices/*"))
    if not switches and not any(gpu.get("health", {}).get("fabric") for gpu in gpus):
        return {"switches": 0}
    version = re.search(r"\d+\.\d+(\.\d+)?", run([FABRIC_MANAGER, "--version"], seconds=5).output)
    return {
        "switches": switches,
        "manager_runs": bool(named(FABRIC_MANAGER[:NAME_LENGTH])),
        "manager_version": version.group() if version else "",
    }


def name_processes(gpus: List[Dict[str, Any]]) -> None:
    """Add its short name and cgroup to each GPU process. A command line may hold a secret."""
    for gpu in gpus:
        for process in gpu.get("health", {}).get("processes") or []:
            pid = process["pid"]
            groups = re.findall(r"(?m)^\d+:(?:devices|name=systemd)?:(.*)$", read_proc(pid, "cgroup"))
            process.update(name=read_proc(pid, "comm").strip(), cgroup=max(groups, key=len, default=""))
