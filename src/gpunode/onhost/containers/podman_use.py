"""What runs under Podman, and whether anyone has used it for GPUs. None of its records leaves the host."""

import contextlib
import json
import os
import re
import stat
from typing import Iterator, List, Set, Tuple

from ..system import processes
from ..system.container_root import has_gpu_devices
from ..system.tree import Tree
from . import gpu_grants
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
OWNER = "podman"


def collect(tree: Tree) -> str:
    """Return "gpus", "other", or "" where Podman has never been used."""
    use, left = "", MAX_BYTES
    for path in (path for pattern in TRACES for path in tree.glob_or_empty(pattern)):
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


def running(tree: Tree) -> List[Container]:
    """Return the containers of root and of other users, found through their monitors."""
    found = []
    for monitor in processes.find("conmon", ["b", "c", "n", "p", "r"]):
        flags = monitor["flags"]
        try:
            if flags["n"].startswith("k8s_"):
                continue  # It is CRI-O's, and need not be parsed twice.
            spec = json.loads(tree.text_or_empty(flags["b"] + "/config.json"))
            pid = int(tree.text_or_empty(flags["p"]))
            is_podman = spec["annotations"]["io.container.manager"] == "libpod"
            # Any user can start a conmon, so only its own child counts. An exec's conmon has another bundle.
            if not is_podman or processes.parent_of(pid) != monitor["pid"]:
                continue
            programs = [flags.get("r", ""), *gpu_grants.hooks(spec)]
            toolkit = next((path for path in programs if "nvidia-container-" in os.path.basename(path)), "")
            workload = {
                "id": flags["c"],
                "name": "podman/" + flags["n"],
                "namespace": "",
                "socket": OWNER,
                "toolkit": toolkit,
                "has_gpu_devices": has_gpu_devices(pid),
                "asks_by": gpu_grants.requests(spec),
            }
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue  # It is just starting, or has ended.
        found.append(Container(workload, pid, spec, spec))
    return found
