"""The places of the files that are gpunode's as a whole, in this release and in earlier ones.

A name alone is no proof: `gpunode-watch.service` and `/etc/gpunode/watch.yaml` are the user's.
"""

import fnmatch
import os
from typing import List, Sequence

from ..journal.lock import LOCKED_DIRECTORY, RUN_DIRECTORY
from ..system import durable, states
from ..system.tree import Tree

DIRECTORY, UNITS = "/etc/gpunode", "/etc/systemd/system"
_UNIT_NAMES = ("gpunode-device*", "gpunode-persistence.*")

# These decide how the host runs, so they go in a transaction.
SETTINGS = (
    *(f"{directory}/{name}" for directory in (UNITS, UNITS + "/*.wants") for name in _UNIT_NAMES),
    UNITS + "/*.d/50-gpunode.conf",
    UNITS + "/*.d/gpunode-condition.conf",
    DIRECTORY + "/devices.sh",
    DIRECTORY + "/device_nodes.py",
    "/etc/udev/rules.d/71-gpunode-*.rules",
    "/etc/sysctl.d/*gpunode.conf",
    "/etc/modules-load.d/gpunode*.conf",
    "/etc/modprobe.d/gpunode-*.conf",
    "/etc/dracut.conf.d/gpunode-*.conf",
    "/etc/dkms/framework.conf.d/gpunode-*.conf",
    "/etc/crio/crio.conf.d/99-gpunode.conf",
    "/etc/k0s/containerd.d/50-gpunode.toml",
    "/etc/rancher/*/config.yaml.d/zz-gpunode.yaml",
    "/var/lib/rancher/*/agent/etc/containerd/*.d/[56][01]-gpunode*.toml",
)
REPOSITORY_DIRECTORIES = ("/etc/apt/sources.list.d", "/etc/yum.repos.d", "/etc/zypp/repos.d")
REPOSITORIES = ("driver", "toolkit", "runtime", "epel", "k3s")
RPM_KEYS = "/etc/pki/rpm-gpg"
_OF_A_REPOSITORY = (
    *REPOSITORY_DIRECTORIES,
    *("/etc/apt/" + name for name in ("preferences.d", "keyrings", "auth.conf.d")),
    *("/etc/zypp/credentials.d", RPM_KEYS, "/var/cache/dnf", "/var/lib/dnf/repos", "/var/cache/zypp/*"),
)
# What an install needed. No repository is left without its key or login at any moment.
OF_INSTALLS = (
    *(f"{directory}/gpunode-{name}*" for directory in _OF_A_REPOSITORY for name in REPOSITORIES),
    DIRECTORY + "/driver",
    DIRECTORY + "/bootstrap-*",
    "/usr/local/bin/*" + durable.STAGED,
    "/var/lib/rancher/k3s/agent/images/*" + durable.STAGED,
)
# An engine that a bootstrap installed needs these for as long as it is there.
OF_K3S = ("/etc/rancher/k3s/config.yaml.d/10-gpunode-cluster.yaml", "/etc/rancher/k3s/gpunode-token")
PROXY_DROP_INS, PROXY_FILE = UNITS + "/*.d/gpunode-proxy.conf", DIRECTORY + "/proxy.env"
STATE = (LOCKED_DIRECTORY, RUN_DIRECTORY)


def matches(path: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(path, pattern) for pattern in patterns)


def find(tree: Tree, patterns: Sequence[str]) -> List[str]:
    return [path for pattern in patterns for path in tree.glob(pattern)]


def settings(tree: Tree) -> List[str]:
    """Return those of `SETTINGS` that are there. A unit's mask and its drop-ins are the administrator's."""
    return [
        path
        for path in find(tree, SETTINGS)
        if states.at(tree, path) != states.LINK + os.devnull and not os.path.isdir(tree.locate(path))
    ]
