"""What the toolkit has logged into containerd's bundles, which are in memory and are never rotated."""

import contextlib
import os
import re
import stat
from typing import Any, Dict, Optional

from ..system.tree import Tree

# containerd's own, that of k3s, RKE2 or k0s, and that of a dockerd which starts one itself.
STATE_DIRECTORIES = ("/run/containerd", "/run/*/containerd", "/run/docker/containerd/daemon")
TASKS = "/io.containerd.runtime.v2.task"
LARGE = 1 << 20
SAMPLE = 8192
# runc writes to the same file.
TOOLKITS_LINES = re.compile(rb"Running with config|Using low-level runtime|Checking candidate")


def describe(tree: Tree) -> Optional[Dict[str, Any]]:
    """Sum up the toolkit's large logs, or return None if there are none."""
    sizes = {}
    for pattern in STATE_DIRECTORIES:
        with contextlib.suppress(OSError):
            for directory in map(tree.resolve, tree.glob(pattern + TASKS)):
                for space in tree.glob(directory + "/*"):
                    located = tree.locate(space)
                    for bundle in os.listdir(located):
                        sizes[directory, space, bundle] = _size(os.path.join(located, bundle))
    large = {place: size for place, size in sizes.items() if size}
    if not large:
        return None
    run = os.statvfs(tree.locate("/run"))
    return {
        "folders": sorted({directory for directory, _, _ in large}),
        "count": len(large),
        "size": sum(large.values()),
        "run_size": run.f_blocks * run.f_frsize,
        "run_free": run.f_bavail * run.f_frsize,
    }


def _size(bundle: str) -> int:
    """Return the size of a bundle's log, or 0 if it is small, gone, or not the toolkit's."""
    with contextlib.suppress(OSError):
        status = os.lstat(bundle + "/log.json")
        if stat.S_ISREG(status.st_mode) and status.st_size > LARGE and not os.path.islink(bundle):
            with open(bundle + "/log.json", "rb") as file:
                file.seek(-SAMPLE, os.SEEK_END)
                return status.st_size if TOOLKITS_LINES.search(file.read(SAMPLE)) else 0
    return 0
