"""The places of the files that are gpunode's as a whole, in this release and in earlier ones.

A name alone is no proof: `gpunode-watch.service` and `/etc/gpunode/watch.yaml` are the user's, and so may be
`/etc/sysctl.d/90-gpunode.conf`, since a site may call its machines that.
"""

import fnmatch
import os
import re
from typing import List, Sequence

from ..journal import journal, logbook
from ..journal.lock import RESERVATION, RUN_DIRECTORY
from ..system import durable, states
from ..system.tree import Tree

DIRECTORY, UNITS = "/etc/gpunode", "/etc/systemd/system"
_UNIT_NAMES = (
    *("gpunode-devices.service", "gpunode-devices.path", "gpunode-persistence.service"),
    *("gpunode-device-nodes.service", "gpunode-device-nodes.timer"),
)
_LINKS = tuple(f"{UNITS}/*.wants/{name}" for name in _UNIT_NAMES)
DRACUT_FILE = "/etc/dracut.conf.d/gpunode-driver.conf"
# Names that anyone might choose. Only the text shows whose such a file is.
_PLAIN_NAMES = (
    UNITS + "/*.d/50-gpunode.conf",
    "/etc/sysctl.d/*gpunode.conf",
    "/etc/modules-load.d/gpunode.conf",
    "/etc/crio/crio.conf.d/99-gpunode.conf",
    "/etc/k0s/containerd.d/50-gpunode.toml",
    "/etc/rancher/*/config.yaml.d/zz-gpunode.yaml",
    "/var/lib/rancher/*/agent/etc/containerd/*.d/50-gpunode.toml",
)
_OWN_TEXT = re.compile(r"# Written by gpunode|# BEGIN gpunode\n(?:(?!#).*\n)*# END gpunode\n\Z")

# These decide how the host runs, so they go in a transaction.
SETTINGS = (
    *(f"{UNITS}/{name}" for name in _UNIT_NAMES),
    *_LINKS,
    *_PLAIN_NAMES,
    UNITS + "/*.d/gpunode-condition.conf",
    DIRECTORY + "/devices.sh",
    DIRECTORY + "/device_nodes.py",
    "/etc/udev/rules.d/71-gpunode-devices.rules",
    "/etc/modules-load.d/gpunode-nvlink.conf",
    "/etc/modprobe.d/gpunode-driver.conf",
    "/etc/modprobe.d/gpunode-driver-options.conf",
    DRACUT_FILE,
    "/etc/dkms/framework.conf.d/gpunode-driver.conf",
    "/var/lib/rancher/*/agent/etc/containerd/*.d/51-gpunode-default.toml",
    "/var/lib/rancher/*/agent/etc/containerd/*.d/60-gpunode-settings.toml",
)
REPOSITORY_DIRECTORIES = ("/etc/apt/sources.list.d", "/etc/yum.repos.d", "/etc/zypp/repos.d")
REPOSITORIES = ("driver", "toolkit", "runtime", "epel", "k3s")
RPM_KEYS = "/etc/pki/rpm-gpg"
_OF_A_REPOSITORY = (
    *("/etc/apt/sources.list.d/{}" + ending for ending in (".list", ".list.gpunode*.disabled")),
    *("/etc/yum.repos.d/{}.repo", "/etc/zypp/repos.d/{}.repo", "/etc/apt/preferences.d/{}"),
    *("/etc/apt/keyrings/{}.asc", "/etc/apt/keyrings/{}.gpg", RPM_KEYS + "/{}.asc"),
    *("/etc/apt/auth.conf.d/{}.conf", "/etc/zypp/credentials.d/{}"),
    *("/var/cache/dnf/{}*", "/var/cache/libdnf5/{}-*", "/var/lib/dnf/repos/{}-*", "/var/cache/zypp/*/{}"),
)
# What an install needed. No repository is left without its key or login at any moment.
OF_INSTALLS = (
    *(pattern.format("gpunode-" + name) for pattern in _OF_A_REPOSITORY for name in REPOSITORIES),
    DIRECTORY + "/driver",
    *(f"{DIRECTORY}/bootstrap-{name}" for name in ("containerd", "docker", "k3s")),
    "/usr/local/bin/*" + durable.STAGED,
    "/var/lib/rancher/k3s/agent/images/*" + durable.STAGED,
)
# An engine that a bootstrap installed needs these for as long as it is there.
OF_K3S = ("/etc/rancher/k3s/config.yaml.d/10-gpunode-cluster.yaml", "/etc/rancher/k3s/gpunode-token")
PROXY_DROP_INS, PROXY_FILE = UNITS + "/*.d/gpunode-proxy.conf", DIRECTORY + "/proxy.env"
# By directory. The journal goes first: without their backups, its runs would read as damaged.
STATE = {
    journal.DIRECTORY: (
        journal.STATE,
        journal.STATE + durable.STAGED,
        journal.BACKUPS,
        logbook.HISTORY,
        RESERVATION,
    ),
    RUN_DIRECTORY: (RUN_DIRECTORY + "/*",),
}
ORIGINALS = (
    journal.DIRECTORY + "-originals"
)  # An uninstall leaves here the backups that it could not restore.


def matches(path: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(path, pattern) for pattern in patterns)


def find(tree: Tree, patterns: Sequence[str]) -> List[str]:
    return [path for pattern in patterns for path in tree.glob(pattern)]


def _is_own(tree: Tree, path: str) -> bool:
    """A link or a directory in a file's place, such as a unit's mask, is the administrator's."""
    state = states.at(tree, path)
    if matches(path, _LINKS):
        return state != states.LINK + os.devnull
    is_marked = not matches(path, _PLAIN_NAMES) or _OWN_TEXT.match(tree.text_or_empty(path))
    return state.startswith(states.CONTENT) and bool(is_marked)


def settings(tree: Tree) -> List[str]:
    """Return those of `SETTINGS` that are there, and are gpunode's."""
    return [path for path in find(tree, SETTINGS) if _is_own(tree, path)]
