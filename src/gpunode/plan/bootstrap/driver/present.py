"""The driver that a host has, and whose it is."""

import re

from gpunode.formats.releases import is_within
from gpunode.model.host_state import HostState
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.rules.driver.kernel_facts import library_version

# Written before the install. It tells a driver whose set-up was interrupted from someone else's.
RECORD = "/etc/gpunode/driver"


def present(host: HostState) -> str:
    """Return the driver's version or "unknown", or "" unless the host has both a module and libraries."""
    driver, kernel = host.driver, host.snapshot.kernel
    if not (driver and kernel and driver.library):
        return ""
    if driver.loaded or kernel.dkms or any(NVIDIA in build.files for build in kernel.builds):
        return library_version(host) or driver.module_version or "unknown"
    return ""


def recorded(host: HostState) -> dict[str, str]:
    """Return the keys and values that an earlier run wrote to `RECORD`."""
    return dict(re.findall(r"(?m)^(\w+)=(\S+)$", host.snapshot.text(RECORD) or ""))


def stays(host: HostState) -> bool:
    """Return whether someone else has installed a driver, and no setting asks for another."""
    return fits_settings(host) and present(host) != recorded(host).get("version")


def fits_settings(host: HostState) -> bool:
    """Return whether there is a driver, and no setting asks for another."""
    version, settings, base = present(host), host.settings, host.snapshot.system
    if not version or (settings.driver_version and not is_within(version, settings.driver_version)):
        return False
    if host.driver and host.driver.loaded:
        is_open = base.runs_open_modules
    else:
        is_open = any(re.search("nvidia.*-open(-|$)", name) for name in base.installed or {})
    return settings.driver_modules in ("auto", "open" if is_open else "proprietary")
