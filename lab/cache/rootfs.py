"""The Debian system under every node."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lab.cache.debian import NODE_SUITE, keyring, mirror
from lab.cache.host_tools import install_host_tools
from lab.cache.store import cached
from lab.commands import run

LOGIN_USER = "operator1"
PASSWORD_USER = "operator2"
SUDO_PASSWORD = "lab-sudo-password"

_PACKAGES = "systemd,systemd-sysv,dbus,openssh-server,sudo,python3,procps,busybox,libseccomp2"
_ACCOUNTS = f"""
useradd --create-home --shell /bin/bash --password '*' {LOGIN_USER}
useradd --create-home --shell /bin/bash --groups sudo {PASSWORD_USER}
echo '{PASSWORD_USER}:{SUDO_PASSWORD}' | chpasswd
echo '{LOGIN_USER} ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/{LOGIN_USER}
chmod 440 /etc/sudoers.d/{LOGIN_USER}
rm /etc/ssh/ssh_host_*
: > /etc/resolv.conf
"""


def rootfs(suite: str = NODE_SUITE, more: Sequence[str] = ()) -> Path:
    """A minimal system of that release, with `more` packages."""
    packages = ",".join((_PACKAGES, *more))
    return cached("rootfs", [suite, packages, _ACCOUNTS], partial(_bootstrap, suite, packages))


def library_folder() -> str:
    """Where a node keeps its shared libraries, such as usr/lib/x86_64-linux-gnu."""
    root = rootfs()
    return str(next(root.glob("usr/lib/*/libc.so.6")).parent.relative_to(root))


def _bootstrap(suite: str, packages: str, out: Path) -> None:
    install_host_tools()
    run(
        # The mounts of an interrupted bootstrap go away with its namespace.
        *("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=minbase"),
        f"--include={packages}",
        f"--keyring={keyring(suite)}",
        '--aptopt=Acquire::Check-Valid-Until "false"',
        '--aptopt=Acquire::Retries "3"',
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        *(suite, out, f"deb {mirror()} {suite} main"),
    )
    run("chroot", out, "sh", "-ec", _ACCOUNTS, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
