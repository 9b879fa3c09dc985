"""How many inotify instances and watches each user holds. The kernel does not show its own count."""

import contextlib
import os
import re
import time
from typing import Any, Dict, Iterator, List, Tuple

from ..system.tree import Tree

CPU_SECONDS = 1.0
BLOCK_BYTES = 1 << 16

# Its descriptor, the start of its list of watches, and their number.
Instance = Tuple[str, bytes, int]


class _OutOfTimeError(Exception):
    pass


def _check_deadline(deadline: float) -> None:
    if time.process_time() > deadline:
        raise _OutOfTimeError


def _instance(process: str, descriptor: str, deadline: float) -> Instance:
    with open(f"{process}/fdinfo/{descriptor}", "rb") as file:
        lines = file.readlines(BLOCK_BYTES)
        start, watches = b"".join(lines[:8]), 0
        while lines:
            _check_deadline(deadline)
            watches += sum(line.startswith(b"inotify wd:") for line in lines)
            lines = file.readlines(BLOCK_BYTES)
    return descriptor, start, watches


def _instances(process: str, deadline: float) -> Iterator[Instance]:
    """Yield a process's inotify instances. It may end, or close a file, at any moment."""
    with contextlib.suppress(OSError), os.scandir(process + "/fd") as descriptors:
        for index, descriptor in enumerate(descriptors):
            if index % 256 == 0:
                _check_deadline(deadline)
            try:
                if os.readlink(descriptor.path) == "anon_inode:inotify":
                    yield _instance(process, descriptor.name, deadline)
            except OSError:
                continue


def use(tree: Tree) -> Dict[str, Any]:
    """Count each user's instances and watches. If time runs out, the counts are lower bounds."""
    deadline, is_whole = time.process_time() + CPU_SECONDS, True
    proc = tree.locate("/proc")
    held: Dict[str, List[Instance]] = {}
    try:
        for pid in filter(str.isdigit, os.listdir(proc)):
            for instance in _instances(proc + "/" + pid, deadline):
                held.setdefault(pid, []).append(instance)
    except _OutOfTimeError:
        is_whole = False
    users: Dict[int, Dict[str, Any]] = {}
    for pid, instances in held.items():
        text = tree.text_or_empty(f"/proc/{pid}/status")
        status = dict(re.findall(r"(?m)^(\w+):[ \t]*(.*)$", text))
        if not status.keys() >= {"Name", "PPid", "Uid"}:
            continue
        # A forked child shares its parent's instances.
        inherited = set(held.get(status["PPid"], []))
        own = [instance for instance in instances if instance not in inherited]
        uid = int(status["Uid"].split()[1])
        user = users.setdefault(uid, {"uid": uid, "instances": {}, "watches": {}})
        for kind, count in (("instances", len(own)), ("watches", sum(watches for _, _, watches in own))):
            user[kind][status["Name"]] = user[kind].get(status["Name"], 0) + count
    return {"is_whole": is_whole, "users": [users[uid] for uid in sorted(users)]}
