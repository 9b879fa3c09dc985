"""Whether anyone on this host has used Podman, and whether for GPUs. Nothing that is read here leaves."""

import os
import re
import stat
from typing import Pattern, Set

from .tree import Tree

STORE = "/var/lib/containers/storage"
# Homes are left out: on a network file system, a look into them can hang.
TRACES = (
    "/etc/containers/systemd/*.container",
    "/usr/share/containers/systemd/*.container",
    # A container's record outlasts a failed start, and often its removal.
    STORE + "/db.sql",
    STORE + "/libpod/bolt_state.db",
    "/run/user/*/libpod/tmp/alive",  # A user has run Podman since the boot.
)
GPU_REQUEST = b"nvidia.com/gpu"
BY_CDI_NAME = re.compile(rb'"cdiDevices":\[[^]]*' + GPU_REQUEST)
# Before 5.0, Podman accepts this flag and does nothing. A program's own `--gpus 2` looks alike, so no count.
BY_FLAG = re.compile(rb'(?i)"CreateCommand":\[[^]]*"--gpus(?:=|",")(?:\\")?(?:all|device=)')
MAX_BYTES = 32 << 20  # Of all the files together.


def survey(tree: Tree) -> str:
    """Return "gpus", "other", or "" where Podman has never been used."""
    use, left = "", MAX_BYTES
    for pattern in TRACES:
        try:
            paths = tree.glob(pattern)
        except OSError:
            continue
        for path in paths:
            head = _head(tree.locate(path, follow=False), left)
            if GPU_REQUEST in head or BY_FLAG.search(head):
                return "gpus"
            use, left = "other", left - len(head)
    return use


def asked_for_gpus(tree: Tree, store: str, request: Pattern[bytes] = BY_CDI_NAME) -> Set[str]:
    """The ids of the containers whose record in this store's database has such a request, started or not."""
    paths = (tree.locate(store + name, follow=False) for name in ("/db.sql", "/libpod/bolt_state.db"))
    pieces = re.split(b'"id":"([0-9a-f]{64})"', b"".join(_head(path, MAX_BYTES) for path in paths))
    return {name.decode() for name, record in zip(pieces[1::2], pieces[2::2]) if request.search(record)}


def _head(path: str, size: int) -> bytes:
    """A user may have put a pipe or a link there."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.read(size) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""
