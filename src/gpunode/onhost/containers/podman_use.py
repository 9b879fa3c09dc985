"""Finds whether anyone has used Podman here, and whether for GPUs. Nothing that is read leaves the host."""

import contextlib
import json
import os
import re
import stat
from typing import Iterator, List, Set, Tuple

from ..system.tree import Tree
from .gpu_grants import Container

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
COMMAND_LINE = re.compile(rb'(?i)"CreateCommand":(\[(?:"(?:[^"\\]|\\.)*",?)*\])')
MAX_BYTES = 32 << 20  # Of all the files together.


def collect(tree: Tree) -> str:
    """Return "gpus", "other", or "" where Podman has never been used."""
    use, left = "", MAX_BYTES
    for pattern in TRACES:
        try:
            paths = tree.glob(pattern)
        except OSError:
            continue
        for path in paths:
            head = _head(tree.locate(path, follow=False), left)
            if GPU_REQUEST in head:
                return "gpus"
            use, left = "other", left - len(head)
    return use


def _records(tree: Tree, store: str) -> Iterator[Tuple[str, bytes]]:
    """Return the id and the record of each container in this store's database, started or not."""
    paths = (tree.locate(store + name, follow=False) for name in ("/db.sql", "/libpod/bolt_state.db"))
    pieces = re.split(b'"id":"([0-9a-f]{64})"', b"".join(_head(path, MAX_BYTES) for path in paths))
    return zip((name.decode() for name in pieces[1::2]), pieces[2::2])


def asked_for_gpus(tree: Tree, store: str) -> Set[str]:
    """Return the ids of the containers that name a GPU by CDI."""
    return {name for name, record in _records(tree, store) if BY_CDI_NAME.search(record)}


def given_gpus_flag(tree: Tree, containers: List[Container]) -> Set[str]:
    """Return the ids of the containers that root made with `--gpus`, which an older Podman ignores."""

    def count(words: List[str]) -> int:
        return sum(word.partition("=")[0] == "--gpus" for word in words)

    # The container's own program may take a flag of that name.
    specs = {container.workload["id"]: container.spec for container in containers}
    own = {name: count((spec.get("process") or {}).get("args") or []) for name, spec in specs.items()}
    found = set()
    for name, record in _records(tree, STORE) if containers else ():
        line = COMMAND_LINE.search(record) if name in own else None
        with contextlib.suppress(ValueError):  # A record may be cut at the end of a page.
            if line and count(json.loads(line.group(1).decode())) > own[name]:
                found.add(name)
    return found


def _head(path: str, size: int) -> bytes:
    """Return the start of a regular file, or nothing: a user may have put a pipe or a link there."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.read(size) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""
