"""The programs that the lab needs on this machine."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from lab.cache.store import locked
from lab.commands import run

DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

_PACKAGE_OF_PROGRAM = {
    "gcc": "gcc",
    "gpg": "gpg",
    "gpg-agent": "gpg-agent",
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "ssh-keygen": "openssh-client",
    "systemd-nspawn": "systemd-container",
}
_PACKAGE_OF_FILE = {DEBIAN_KEYRING: "debian-archive-keyring", Path("/usr/include/stdio.h"): "libc6-dev"}


def install_host_tools(programs: Mapping[str, str] = _PACKAGE_OF_PROGRAM) -> None:
    """`programs` gives each one's package. Those that every node needs are the default."""
    if not _missing_packages(programs):
        return
    with locked("host-tools"):
        if missing := _missing_packages(programs):
            print(f"lab: installing {' '.join(missing)}", file=sys.stderr)
            env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            apt_get = ("apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300")
            # One dead third-party source fails the update, yet leaves the lists that matter.
            run("sh", "-c", '"$@" || true', "sh", *apt_get, "update", env=env)
            run(*apt_get, "install", "-y", "--no-install-recommends", *missing, env=env)


def _missing_packages(programs: Mapping[str, str]) -> list[str]:
    missing = [package for program, package in programs.items() if not shutil.which(program)]
    return missing + [package for file, package in _PACKAGE_OF_FILE.items() if not file.exists()]
