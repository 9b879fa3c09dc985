"""The driver that a host has, and whose it is."""

import re

from gpunode.model.node import Node
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.plan.bootstrap.driver.recipes import is_within
from gpunode.rules.driver.kernel_facts import library_version

# Written before the install. It tells a driver whose set-up was interrupted from someone else's.
RECORD = "/etc/gpunode/driver"


def present(node: Node) -> str:
    """The version of the host's driver, or `unknown`. Empty unless it has both a module and libraries."""
    driver, kernel = node.driver, node.snapshot.kernel
    if not (driver and kernel and driver.library):
        return ""
    if driver.loaded or kernel.dkms or any(NVIDIA in one.files for one in kernel.builds):
        return library_version(node) or driver.module_version or "unknown"
    return ""


def recorded(node: Node) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+)=(\S+)$", node.snapshot.text(RECORD) or ""))


def stays(node: Node) -> bool:
    """Whether someone else has installed a driver, and no setting asks for another."""
    version, settings, base = present(node), node.settings, node.snapshot.system
    if not version or version == recorded(node).get("version"):
        return False
    if settings.driver_version and not is_within(version, settings.driver_version):
        return False
    if node.driver and node.driver.loaded:
        is_open = base.runs_open_modules
    else:
        is_open = any(re.search("nvidia.*-open(-|$)", name) for name in base.installed or {})
    return settings.driver_modules in ("auto", "open" if is_open else "proprietary")
