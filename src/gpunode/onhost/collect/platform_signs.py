"""The signs of a host's platform. The controller decides what they mean."""

import re
from typing import Any, Dict

from ..system.tree import Tree

# A file that only this cloud's Kubernetes image has.
CLOUDS = {
    "gke": "/home/kubernetes/bin/kubelet",
    "eks": "/etc/eks/release",
    "aks": "/opt/azure/containers/provision.sh",
}
NODEADM = "/etc/systemd/system/multi-user.target.wants/nodeadm-config.service"
# These give jobs or system containers their GPUs with no help from a container engine.
OTHER_MANAGERS = ("apptainer", "singularity", "enroot", "slurmd", "pbs_mom", "incus", "pct")
# Ubuntu Server comes with an `lxd` command, so only an instance shows that LXD is used.
LXD_INSTANCES = ("/var/snap/lxd/common/lxd/containers/*", "/var/lib/lxd/containers/*")
DIRECTORIES = ("/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin", "/snap/bin")


def describe(tree: Tree) -> Dict[str, Any]:
    fields = re.findall(r"""(?m)^(\w+)=["']?([\w .,/()+-]{1,80})""", tree.text_or_empty("/etc/os-release"))
    release = dict(fields)
    l4t = re.match(r"# R(\d+) \(release\), REVISION: ([\d.]+)", tree.text_or_empty("/etc/nv_tegra_release"))
    managers = [name for name in OTHER_MANAGERS if any(tree.exists(f"{path}/{name}") for path in DIRECTORIES)]
    return {
        "system": release.get("PRETTY_NAME", ""),
        "distribution": release.get("ID", ""),
        "version": release.get("VERSION_ID", ""),
        "cloud": next((name for name, path in CLOUDS.items() if tree.exists(path)), ""),
        "has_nodeadm": tree.exists(NODEADM),
        "jetson_release": ".".join(l4t.groups()) if l4t else "",
        "has_docker_desktop": tree.exists("/mnt/wsl/docker-desktop"),
        "other_managers": managers + (["lxd"] if any(map(tree.glob_or_empty, LXD_INSTANCES)) else []),
    }
