"""The versions of runc and systemd, which between them write a container's device rules."""

import contextlib
import os
import re
import shutil
from functools import lru_cache
from typing import Any, Dict, List

from ..system.commands import SYSTEM_PATH, run
from ..system.processes import environment_of

# Where a distribution keeps the runc that it brings. Only a daemon that is down cannot show that itself.
BUNDLED = (
    "/var/lib/rancher/k3s/data/current/bin:/var/lib/rancher/rke2/bin:"
    "/var/lib/k0s/bin:/snap/microk8s/current/bin"
)


def describe(sockets: Dict[str, Any], files: Dict[str, Any]) -> Dict[str, Any]:
    """Return systemd's version and, by each engine's address, that of each runc that it may start.

    The empty address stands for an engine with no daemon. A version that cannot be read is empty.
    """
    version = lru_cache(None)(_runc_version)
    of_toolkits = [
        name
        for path, file in files.items()
        if path.endswith("nvidia-container-runtime/config.toml")
        for names in re.findall(r"(?m)^[^#\n]*\bruntimes\s*=\s*\[([^]]*)", file.get("content", ""))
        for name in re.findall(r"""["']([^"']+)["']""", names)
    ]

    def versions(names: List[str], search_path: str) -> Dict[str, str]:
        found = (shutil.which(name, path=search_path) for name in names if name.endswith("runc"))
        return {path: version(os.path.realpath(path)) for path in found if path}

    runc = {
        address: versions(
            ["runc", *of_toolkits, *(handler["binary"] for handler in live.get("handlers", {}).values())],
            _search_path(live["pid"]) if "pid" in live else BUNDLED + ":" + SYSTEM_PATH,
        )
        for address, live in sockets.items()
    }
    runc[""] = versions(["runc"], SYSTEM_PATH)
    systemd = re.match(r"systemd (\d+)", run(["systemctl", "--version"]).output)
    return {"systemd": int(systemd.group(1)) if systemd else None, "runc": runc}


def _search_path(pid: int) -> str:
    """Return where an engine looks for runc. If it brings its own, that is beside its containerd."""
    with contextlib.suppress(OSError):
        if os.stat(f"/proc/{pid}").st_uid == 0:
            beside = os.path.dirname(os.readlink(f"/proc/{pid}/exe"))
            given = environment_of(pid).get("PATH", beside).split(":")
            return ":".join([*filter(os.path.isabs, given), beside, SYSTEM_PATH])
    return SYSTEM_PATH


def _runc_version(program: str) -> str:
    return "".join(re.findall(r"^runc version v?(\d+\.\d+\.\d+)", run([program, "--version"]).output))
