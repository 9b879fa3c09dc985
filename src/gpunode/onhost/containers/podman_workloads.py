"""The containers that run under Podman, of root and of other users, found through their monitors."""

import json
import os
from typing import List

from ..system import processes
from ..system.container_root import has_gpu_devices
from ..system.tree import Tree
from . import gpu_grants
from .gpu_grants import Container

OWNER = "podman"


def containers(tree: Tree) -> List[Container]:
    found = []
    for monitor in processes.find("conmon", ["b", "c", "n", "p", "r"]):
        flags = monitor["flags"]
        try:
            if flags["n"].startswith("k8s_"):
                continue  # It is CRI-O's, and need not be parsed twice.
            spec = json.loads(tree.text_or_empty(flags["b"] + "/config.json"))
            pid = int(tree.text_or_empty(flags["p"]))
            is_podman = spec["annotations"]["io.container.manager"] == "libpod"
            # Any user can start a conmon, so only its own child counts. An exec's conmon has another bundle.
            if not is_podman or processes.parent_of(pid) != monitor["pid"]:
                continue
            programs = [flags.get("r", ""), *gpu_grants.hooks(spec)]
            toolkit = next((path for path in programs if "nvidia-container-" in os.path.basename(path)), "")
            workload = {
                "id": flags["c"],
                "name": "podman/" + flags["n"],
                "namespace": "",
                "socket": OWNER,
                "toolkit": toolkit,
                "has_gpu_devices": has_gpu_devices(pid),
                "asks_by": gpu_grants.requests(spec),
            }
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue  # It is just starting, or has ended.
        found.append(Container(workload, pid, spec, spec))
    return found
