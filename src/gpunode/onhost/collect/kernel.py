"""The kernel's modules, limits and security policy."""

import os
import re
import stat
from typing import Any, Dict, List, Optional

from ..gpu import cards, kernel_modules
from ..system import selinux, sysctl
from ..system.tree import Tree
from . import inotify

LINKER_CACHE = "/etc/ld.so.cache"
_DRIVER_LIBRARY = re.compile(rb"\0(/[^\0]*/lib(?:cuda\.so|nvidia-(?!container))[^\0/]*)(?=\0)")


def describe(tree: Tree, driver: Dict[str, Any], always: bool = False) -> Optional[Dict[str, Any]]:
    """Describe the kernel. Return None if a listing fails, or without a GPU, where only a bootstrap asks."""
    if not (always or driver["pci_gpus"] or driver["nvml"].get("gpus") or driver.get("kernel_driver")):
        return None
    try:
        return _describe(tree, driver)
    except OSError:
        return None


def _describe(tree: Tree, driver: Dict[str, Any]) -> Dict[str, Any]:
    release, loaded = os.uname().release, kernel_modules.loaded(tree)
    versions_match = driver["library"].endswith(".so." + driver["module_version"])
    driver_works = versions_match and "error" not in driver["nvml"]
    dkms = kernel_modules.dkms_sources(tree)
    has_failed_build = any(source["log"] for source in dkms)
    return {
        "release": release,
        "distributions": _distributions(tree),
        "card_owners": kernel_modules.card_owners(tree, driver["pci_gpus"]),
        "loaded": loaded,
        "builds": kernel_modules.builds(tree, release, has_failed_build or not driver_works),
        "dkms": dkms,
        "has_headers": tree.exists(f"/lib/modules/{release}/build/Makefile"),
        "bans": kernel_modules.bans(tree),
        "loads_no_modules": tree.text_or_empty("/proc/sys/kernel/modules_disabled").startswith("1"),
        "is_in_lxc": tree.text_or_empty("/run/systemd/container").startswith("lxc"),
        "has_control_node": tree.exists("/dev/nvidiactl"),
        "closed_nodes": _closed_nodes(tree),
        "linker_cache": _linker_cache(tree),
        "has_cgroup_v2": tree.exists("/sys/fs/cgroup/cgroup.controllers"),
        "tunables": sysctl.describe(tree),
        "inotify": inotify.use(tree),
        "selinux": selinux.describe(tree),
        "cards": [cards.on_bus(tree, address) for address in driver["pci_gpus"]],
        "runs_open_modules": kernel_modules.runs_open_modules(tree),
        "has_gsp_firmware": kernel_modules.has_gsp_firmware(tree, release, driver["module_version"]),
        "memory": _memory_policy(tree),
        **kernel_modules.signature_policy(tree),
    }


def _memory_policy(tree: Tree) -> Dict[str, Any]:
    options = tree.text_or_empty("/proc/driver/nvidia/params")
    no_hmm = tree.text_or_empty("/sys/module/nvidia_uvm/parameters/uvm_disable_hmm")
    return {
        "page_bytes": os.sysconf("SC_PAGE_SIZE"),
        "onlines_as": tree.text_or_empty("/sys/devices/system/memory/auto_online_blocks").strip(),
        "has_gpu_memory": "System RAM (NVIDIA)" in tree.text_or_empty("/proc/iomem"),
        "coherent_mode": "".join(re.findall(r'CoherentGPUMemoryMode: "(\w*)"', options)),
        "is_hmm_off": no_hmm.startswith(("Y", "1")) if no_hmm else None,
    }


def _distributions(tree: Tree) -> List[str]:
    """Return the id of this distribution, then the ids of those that it is like."""
    fields = dict(re.findall(r"(?m)^(ID|ID_LIKE)=(.*)$", tree.text_or_empty("/etc/os-release")))
    return re.findall(r"[\w.-]+", fields.get("ID", "") + " " + fields.get("ID_LIKE", ""))


def _closed_nodes(tree: Tree) -> List[Dict[str, Any]]:
    """Return the device nodes that NVML opens and that not every user may open."""
    entries = re.findall(r"(?m)^([^:\n]+):[^:]*:(\d+):", tree.text_or_empty("/etc/group"))
    groups = {gid: name for name, gid in entries}
    found = []
    for path in tree.glob("/dev/nvidiactl") + tree.glob("/dev/nvidia[0-9]*"):
        status = tree.status(path)
        if status and status.st_mode & 0o006 != 0o006 and not stat.S_ISDIR(status.st_mode):
            owner = {"uid": status.st_uid, "gid": status.st_gid, "group": groups.get(str(status.st_gid), "")}
            found.append({"path": path, "mode": stat.S_IMODE(status.st_mode), **owner})
    return found


def _linker_cache(tree: Tree) -> Optional[Dict[str, bool]]:
    """Return whether each driver library in the cache exists. Every cache format holds plain paths."""
    try:
        paths = [os.fsdecode(path) for path in _DRIVER_LIBRARY.findall(tree.read(LINKER_CACHE))]
    except OSError:
        return None
    return {path.encode("utf-8", "replace").decode(): tree.exists(path) for path in paths}
