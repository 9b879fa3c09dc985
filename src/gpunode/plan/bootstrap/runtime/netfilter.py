"""The kernel modules behind iptables and bridged traffic, which some kernels keep in packages of their own.

Without them dockerd does not start, and pods have no network. No engine's package depends on them.
"""

import re

from gpunode.model.host_state import HostState
from gpunode.plan.bootstrap import pinning
from gpunode.plan.bootstrap.actions import Action, Install
from gpunode.plan.bootstrap.driver.kernel import is_gone, newest_of
from gpunode.plan.bootstrap.stage import Blocker

# By a kernel's release, whose first group is the packages' version: those of RHEL 10, and of Oracle's UEK 8.
_PACKAGES = {
    r"(.*\.el10(?:_\d+)?)\.\w+": ("kernel-modules-extra",),
    r"(.*\.el10(?:_\d+)?)\.\w+\+64k": ("kernel-64k-modules-extra",),
    r"(6\..*\.el\d+uek)\.\w+": ("kernel-uek-modules-extra", "kernel-uek-modules-extra-netfilter"),
}


def _missing(host: HostState) -> list[tuple[str, str]]:
    """Return the packages for the running kernel and for the newest, which an image's machines boot."""
    base = host.snapshot.system
    newest = newest_of(base.kernel, base.initramfs)
    return [
        (package, found[1])
        for kernel in dict.fromkeys([newest] if host.settings.image_gpus else [base.kernel, newest])
        for pattern, packages in _PACKAGES.items()
        if (found := re.fullmatch(pattern, kernel))
        for package in packages
        if base.version_of(package) != found[1]
    ]


def actions(host: HostState) -> list[Action]:
    """Install them by version. Otherwise dnf would bring a new kernel, and modules only for that."""
    missing = _missing(host)
    return [Install("dnf", tuple(missing))] if missing else []


def blockers(host: HostState) -> list[Blocker]:
    base = host.snapshot.system
    remedy = "Containers need its modules for their network. Upgrade the kernel, reboot, and run again."
    return [
        pinning.not_offered(base, package, version, remedy)
        for package, version in _missing(host)
        # A snapshot tells one of a package's installed versions, so the wanted one may be there too.
        if not base.version_of(package) and is_gone(base, package, version)
    ][:1]
