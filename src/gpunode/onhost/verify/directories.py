"""The directories of test containers. An engine's objects for one are named after its directory."""

import contextlib
import ctypes
import json
import os
import re
import shutil
from typing import Dict, List

from ..system.commands import run
from ..system.tree import Tree

PARENT, PREFIX = "/run", "gpunode-check-"
NAME = PREFIX + r"(\d+)-\w+"
MNT_DETACH, UMOUNT_NOFOLLOW = 2, 8


def make() -> str:
    """Make a test container's directory. Its name is valid for an image too, unlike `tempfile`'s."""
    directory = f"{PARENT}/{PREFIX}{os.getpid()}-{os.urandom(4).hex()}"
    os.mkdir(directory, 0o711)  # Under a user namespace, the runtime reaches the files in it as another user.
    return directory


def is_abandoned(name: str) -> bool:
    """Return whether this is a test container's name, and the run that made it has ended."""
    owner = re.fullmatch(NAME, name)
    if owner is None:
        return False
    # A process that has ended has no program, even before it is reaped. No directory outlives a boot.
    return not all(map(os.path.exists, [f"/proc/{owner.group(1)}/exe", PARENT + "/" + name]))


def clear_abandoned() -> None:
    for directory in Tree().glob(os.path.join(PARENT, PREFIX + "*")):
        if is_abandoned(os.path.basename(directory)):
            clear(directory)


def note_removal(directory: str, command: List[str], environment: Dict[str, str], verb: str) -> None:
    """Record how to remove a container that no daemon knows of."""
    with open(os.path.join(directory, "runtime.json"), "w") as file:
        json.dump([command, environment, verb], file)


def clear(directory: str) -> None:
    with contextlib.suppress(OSError, ValueError), open(os.path.join(directory, "runtime.json")) as file:
        runtime, environment, *verb = json.load(file)
        if os.fstat(file.fileno()).st_uid == os.geteuid():
            remove = [*runtime, *(verb or ["delete"]), "--force", os.path.basename(directory)]
            run(remove, environment=environment)
    ctypes.CDLL(None).umount2(os.fsencode(directory), MNT_DETACH | UMOUNT_NOFOLLOW)  # See `kind.host_python`.
    # Never delete through a mount: a test container is made of the host's own libraries.
    if directory not in Tree().text_or_empty("/proc/self/mountinfo"):
        shutil.rmtree(directory, ignore_errors=True)
