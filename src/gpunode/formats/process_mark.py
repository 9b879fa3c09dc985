"""Process marks, which a run leaves behind so that a later run can tell whether it has died."""

import hashlib
import os
from pathlib import Path


def _process_space() -> str:
    """Return an id of this boot and pid namespace, or an empty string if that is unknown."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def runner() -> str:
    """Return the mark of this process."""
    return f"{_process_space()}/{os.getpid()}"


def has_died(mark: str) -> bool:
    """Return whether the marked process is known to have ended."""
    space, _, pid = mark.partition("/")
    if not (space and space == _process_space() and pid.isdecimal()):
        return False
    try:
        os.kill(int(pid), 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False
