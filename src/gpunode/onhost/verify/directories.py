"""The folders of test containers. Whatever an engine holds for a container has the name of its folder."""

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
    """Its name suits an image too, which one from `tempfile` may not."""
    folder = "{}/{}{}-{}".format(PARENT, PREFIX, os.getpid(), os.urandom(4).hex())
    os.mkdir(folder, 0o711)  # Under a user namespace, the runtime reaches the files in it as another user.
    return folder


def is_abandoned(name: str) -> bool:
    """Whether it is a test container's name, and the run that made it has ended."""
    owner = re.fullmatch(NAME, name)
    if owner is None:
        return False
    # A process that has ended has no program, even before it is reaped. No folder outlives a boot.
    return not all(map(os.path.exists, ["/proc/{}/exe".format(owner.group(1)), PARENT + "/" + name]))


def clear_abandoned() -> None:
    for folder in Tree().glob(os.path.join(PARENT, PREFIX + "*")):
        if is_abandoned(os.path.basename(folder)):
            clear(folder)


def note_removal(folder: str, command: List[str], environment: Dict[str, str], verb: str) -> None:
    """Records how to remove a container that no daemon knows of."""
    with open(os.path.join(folder, "runtime.json"), "w") as file:
        json.dump([command, environment, verb], file)


def clear(folder: str) -> None:
    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, "runtime.json")) as file:
        runtime, environment, *verb = json.load(file)
        if os.fstat(file.fileno()).st_uid == os.geteuid():
            remove = [*runtime, *(verb or ["delete"]), "--force", os.path.basename(folder)]
            run(remove, environment=environment)
    ctypes.CDLL(None).umount2(os.fsencode(folder), MNT_DETACH | UMOUNT_NOFOLLOW)  # See `lent_python`.
    # Never delete through a mount: a test container is made of the host's own libraries.
    if folder not in Tree().text_or_empty("/proc/self/mountinfo"):
        shutil.rmtree(folder, ignore_errors=True)
