"""Whether a directory is kept in memory, and so loses its changes at the next boot."""

import os
from typing import List

from ..system.processes import Mount

IN_MEMORY = ("tmpfs", "ramfs", "rootfs")


def is_in_memory(directory: str, mounts: List[Mount]) -> bool:
    """Return whether the directory is on a tmpfs, or on an overlay that writes to one."""
    above = [mount for mount in mounts if (directory + "/").startswith(mount.place.rstrip("/") + "/")]
    if not above:
        return False
    mount = max(reversed(above), key=lambda mount: len(mount.place))  # The last of equals is on top.
    upper = next((option[9:] for option in mount.options if option.startswith("upperdir=")), "")
    # A container's overlay names a directory of the machine outside it.
    if mount.kind == "overlay" and os.path.isdir(upper):
        return is_in_memory(upper, [other for other in mounts if other is not mount])
    return mount.kind in IN_MEMORY
