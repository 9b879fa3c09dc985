"""Finds the devices that a process's cgroup denies it, without opening one or joining the cgroup."""

import os
import re
from typing import Dict, List, Optional, Tuple

from ..system.processes import Mount, read_proc
from . import device_program

Numbers = Dict[str, Tuple[int, int]]


def cgroup_mounts(mounts: List[Mount]) -> List[Mount]:
    """Return only the mounts that `denied` needs. The rest grow in number with the host's containers."""
    return [mount for mount in mounts if mount.kind in ("cgroup", "cgroup2")]


def denied(pid: int, devices: Numbers, our_mounts: List[Mount]) -> List[str]:
    """Return the devices that the process may not use. Raise `OSError` or `ValueError` if unknown."""
    rows = (line.split(":", 2) for line in read_proc(pid, "cgroup").splitlines())
    groups = {name: path for _, controllers, path in rows for name in controllers.split(",")}
    version_1 = [mount for mount in our_mounts if mount.kind == "cgroup" and "devices" in mount.options]
    directory = _directory(groups.get("devices"), version_1)
    if directory:
        with open(directory + "/devices.list") as file:
            rules = file.read()
        return sorted(path for path, number in devices.items() if not _is_listed(rules, *number))
    directory = _directory(groups.get(""), [mount for mount in our_mounts if mount.kind == "cgroup2"])
    # A version 1 controller that we cannot see restricts nothing at its root.
    if not directory or groups.get("devices", "/") != "/":
        raise OSError("its cgroup is not mounted here")
    programs = device_program.attached(directory)
    return sorted(
        path
        for path, number in devices.items()
        if not all(device_program.permits(code, *number) for code in programs)
    )


def _directory(group: Optional[str], mounts: List[Mount]) -> Optional[str]:
    if group is None or ".." in group.split("/"):
        return None
    for mount in mounts:
        if (group + "/").startswith(mount.root.rstrip("/") + "/"):
            return os.path.normpath(mount.place + "/" + group[len(mount.root) :])
    return None


def _is_listed(rules: str, major: int, minor: int) -> bool:
    """Return whether a single cgroup v1 rule allows both reading and writing the device."""
    return bool(re.search(rf"(?m)^[ac] (\*|{major}):(\*|{minor}) rw", rules))
