"""Every installed package, and whether it is held."""

import fnmatch
import re
from typing import List, Optional

from ..system.commands import run
from ..system.packages import DPKG_STATUS, Packages
from ..system.tree import Tree


def installed(tree: Tree, manager: str) -> Optional[Packages]:
    """Return every installed package, or None if the database cannot be queried."""
    if manager == "apt":
        return _of_dpkg(tree)
    if not tree.live:
        return None
    answer = run(["rpm", "-qa", "--qf", r"%{NAME} %{VERSION}-%{RELEASE}\n"], seconds=60)
    return of_rpm(tree, answer.output) if answer.status == 0 and "error:" not in answer.errors else None


def was_dpkg_interrupted(tree: Tree) -> bool:
    """Return whether dpkg left updates behind. apt makes the same test, and then refuses to work."""
    return any(path.rpartition("/")[2].isdigit() for path in tree.glob("/var/lib/dpkg/updates/*"))


def _of_dpkg(tree: Tree) -> Optional[Packages]:
    try:
        with open(tree.locate(DPKG_STATUS), encoding="utf-8", errors="replace") as file:
            entries = file.read().split("\n\n")
    except OSError:
        return None
    found: Packages = {}
    for entry in entries:
        fields = dict(re.findall(r"(?m)^(Package|Status|Version|Architecture): (.*)$", entry))
        state = fields.get("Status", "").split()
        if "Package" in fields and state and state[-1] not in ("not-installed", "config-files"):
            # A desktop has the driver's libraries twice.
            name = fields["Package"] + (":i386" if fields.get("Architecture") == "i386" else "")
            found[name] = {
                "version": fields.get("Version", ""),
                "is_held": state[0] == "hold",
                "is_configured": state[-1] == "installed",
            }
    return found


def of_rpm(tree: Tree, listing: str) -> Packages:
    locks = _locks(tree)
    return {
        name: {"version": version, "is_held": any(fnmatch.fnmatchcase(name, lock) for lock in locks)}
        for name, version in re.findall(r"(?m)^(\S+) (\S+)$", listing)
    }


def _locks(tree: Tree) -> List[str]:
    version_locks = tree.text_or_empty("/etc/dnf/plugins/versionlock.list")
    of_dnf = re.findall(r"(?m)^(?:\d+:)?([^\s#!]\S*)-[^-\s]+-[^-\s]+[ \t]*$", version_locks)
    # dnf 5 has a table for each package. One that only excludes a version is no hold.
    for table in tree.text_or_empty("/etc/dnf/versionlock.toml").split("[[packages]]")[1:]:
        if re.search(r"""(?m)^\s*comparator\s*=\s*["']=["']""", table):
            of_dnf += re.findall(r"""(?m)^\s*name\s*=\s*["']([^"']+)""", table)
    return of_dnf + re.findall(r"(?m)^solvable_name:\s*(\S+)", tree.text_or_empty("/etc/zypp/locks"))
