"""Facts that the rules about the kernel read from a snapshot."""

import re

from gpunode.model.host_state import HostState
from gpunode.model.snapshot.kernel import Kernel
from gpunode.rules.rule import NotCheckedError


def kernel_of(host: HostState) -> Kernel:
    if host.snapshot.kernel is None:
        raise NotCheckedError("the snapshot does not cover the kernel")
    return host.snapshot.kernel


def last_logged(host: HostState, pattern: str) -> str:
    lines = host.snapshot.kernel_log.lines if host.snapshot.kernel_log else []
    return next((line.text for line in reversed(lines) if re.search(pattern, line.text)), "")


def library_version(host: HostState) -> str:
    """Return the version in the name of the driver's library, or "" if the name has none."""
    found = re.search(r"\.so\.(\d{3,}(?:\.\d+)+)$", host.driver.library if host.driver else "")
    return found[1] if found else ""
