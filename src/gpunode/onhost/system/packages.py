"""What the host's package database says of a few packages."""

import io
import os
import re
import zlib
from typing import Any, Dict, List, Optional, Sequence

from ..encoding import bytes_to_wire
from .commands import run
from .tree import Tree

DPKG_STATUS = "/var/lib/dpkg/status"
PACMAN_DIRECTORY = "/var/lib/pacman/local"
# Each with a path that shows it. People install apt on rpm hosts and the reverse, so its database counts.
MANAGERS = (
    ("rpm-ostree", "/run/ostree-booted"),
    ("apt", "/var/lib/dpkg/info/dpkg.list"),
    ("zypper", "/usr/bin/zypper"),
    ("tdnf", "/usr/bin/tdnf"),
    ("dnf", "/usr/bin/dnf"),
    ("yum", "/usr/bin/yum"),
    ("pacman", PACMAN_DIRECTORY),
    ("apt", DPKG_STATUS),
)
SOURCE_LISTS = ("/etc/apt/sources.list.d/*", "/etc/yum.repos.d/*.repo", "/etc/zypp/repos.d/*.repo")
# The CUDA repository has the toolkit too. NVIDIA's other directories get no new release.
CURRENT_SOURCE = r"libnvidia-container/stable/(deb|rpm)/|nvidia\.(com|cn)/compute/cuda/repos"
ANY_SOURCE = r"nvidia\.github\.io/(libnvidia-container|nvidia-docker|nvidia-container-runtime)"

Packages = Dict[str, Dict[str, Any]]


def manager(tree: Tree) -> str:
    return next((name for name, path in MANAGERS if tree.exists(path)), "")


def nvidia_sources(tree: Tree) -> Dict[str, bool]:
    """Return the files that name a repository of the toolkit, and whether NVIDIA still updates it."""
    found = {}
    try:
        paths = [path for pattern in SOURCE_LISTS for path in tree.glob(pattern)]
    except OSError:
        paths = []
    for path in (path for path in paths if path.endswith((".list", ".sources", ".repo"))):
        text = re.sub(r"(?m)^[ \t]*#.*", "", tree.text_or_empty(path))
        if re.search(CURRENT_SOURCE + "|" + ANY_SOURCE, text):
            found[path] = bool(re.search(CURRENT_SOURCE, text))
    return found


def installed(tree: Tree, manager: str, names: Sequence[str]) -> Optional[Packages]:
    """Return the installed packages among `names`, or None if the database cannot be queried."""
    try:
        if manager == "apt":
            return _of_dpkg(tree, names)
        if manager == "pacman":
            return _of_pacman(tree, names)
    except OSError:
        return None
    return _of_rpm(names) if manager and tree.live else None


def _of_dpkg(tree: Tree, names: Sequence[str]) -> Optional[Packages]:
    path = tree.locate(DPKG_STATUS)
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:  # On a desktop it is larger than what `Tree.read` takes.
        status = "\n" + file.read(64 << 20).decode("utf-8", "replace")
    found = {}
    for name in names:
        for entry in re.findall(rf"\nPackage: {re.escape(name)}\n(?:.+\n?)*", status):
            fields = dict(re.findall(r"(?m)^(\w+): (.*)$", entry))
            state = fields.get("Status", "").split()
            if state and state[-1] not in ("not-installed", "config-files"):
                found[name] = {
                    "version": fields.get("Version", ""),
                    "by_nvidia": "nvidia" in fields.get("Maintainer", "").lower().rpartition("@")[2],
                    "held": state[0] == "hold",
                }
                if not found[name]["by_nvidia"]:
                    found[name]["fixes"] = _in_debian_changelog(tree, name)
    return found


def _cves(changelog: str) -> List[str]:
    return sorted(set(re.findall(r"CVE-\d{4}-\d+", changelog)))


def _in_debian_changelog(tree: Tree, name: str) -> Optional[List[str]]:
    import gzip

    try:
        packed = tree.read(f"/usr/share/doc/{name}/changelog.Debian.gz")
        with gzip.open(io.BytesIO(packed)) as file:
            return _cves(bytes_to_wire(file.read(1 << 20)))
    except (OSError, EOFError, zlib.error):
        return None


def _of_pacman(tree: Tree, names: Sequence[str]) -> Packages:
    entries = (entry.rsplit("-", 2) for entry in os.listdir(tree.locate(PACMAN_DIRECTORY)))
    return {name: {"version": "-".join(version), "fixes": []} for name, *version in entries if name in names}


def _of_rpm(names: Sequence[str]) -> Optional[Packages]:
    answer = run(["rpm", "-q", "--qf", r"%{NAME}\t%{VERSION}-%{RELEASE}\t%{VENDOR}\n", *names], seconds=5)
    # Its status is the number of names that are not installed.
    if answer.status is None or answer.status > len(names) or "error:" in answer.errors:
        return None
    rows = (line.split("\t") for line in answer.output.splitlines() if line.count("\t") == 2)
    found: Packages = {}
    for name, version, vendor in rows:
        found[name] = {"version": version, "by_nvidia": "nvidia" in vendor.lower()}
        if not found[name]["by_nvidia"]:
            changelog = run(["rpm", "-q", "--changelog", name], seconds=5)
            found[name]["fixes"] = _cves(changelog.output) if changelog.status == 0 else None
    return found
