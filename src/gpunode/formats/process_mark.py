"""Marks what a run leaves elsewhere, so that a later run can tell whether the first has died."""

import hashlib
import os
from pathlib import Path


def _process_space() -> str:
    """The same wherever a pid means the same process. Empty if that cannot be told."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def runner() -> str:
    return f"{_process_space()}/{os.getpid()}"


def has_died(mark: str) -> bool:
    space, _, pid = mark.partition("/")
    if not (space and space == _process_space() and pid.isdecimal()):
        return False
    try:
        os.kill(int(pid), 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False
