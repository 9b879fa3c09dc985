"""The one lock that every change of a host takes: `flock` on the journal's directory.

A transaction takes it alone. A run that is more than one transaction, such as a bootstrap or a drain, holds
it through a command of its own and writes its token to `OWNER`; that run's transactions share its hold. No
lock outlasts a reboot, so for that the run leaves its token and a deadline in `RESERVATION`.
"""

import fcntl
import time
from typing import List, Optional

from ..failure import BUSY, Failure
from ..protocol import Reply
from ..system.tree import Tree

LOCKED_DIRECTORY = "/var/lib/gpunode"
RESERVATION = LOCKED_DIRECTORY + "/rebooting"
RUN_DIRECTORY = "/run/gpunode-bootstrap"
OWNER, STEP_LOCK = RUN_DIRECTORY + "/owner", RUN_DIRECTORY + "/step.lock"
TAKEN = "another gpunode run is changing this host"

tokens: List[str] = []  # Those that this process's request may act for.


def _holder(tree: Tree) -> Optional[str]:
    token, _, pid = tree.text_or_empty(OWNER).strip().partition("\n")
    return token if pid.isdigit() and tree.text_or_empty(f"/proc/{pid}/stat") else None


def _reserved_by(tree: Tree) -> Optional[str]:
    token, _, until = tree.text_or_empty(RESERVATION).strip().partition(" ")
    return token if until.isdigit() and time.time() < int(until) and token not in tokens else None


def _step_runs(tree: Tree) -> bool:
    """Return whether a bootstrap's step is running, as it may after its run has ended."""
    try:
        with open(tree.locate(STEP_LOCK)) as step:
            fcntl.flock(step, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def is_held_by_another(tree: Tree) -> bool:
    holder = _holder(tree)
    return holder not in tokens if holder else bool(_reserved_by(tree)) or _step_runs(tree)


def take(tree: Tree, directory: int) -> None:
    """Take the lock for a transaction, or raise `Failure`. `directory` is `LOCKED_DIRECTORY`, opened."""
    is_shared = tree.live and _holder(tree) in tokens
    try:
        fcntl.flock(directory, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Failure(TAKEN, BUSY) from None
    if tree.live and is_held_by_another(tree):
        raise Failure(TAKEN, BUSY)


def note_other_run(tree: Tree, reply: Reply) -> None:
    """Mark a snapshot that was taken while another run has the host."""
    if "snapshot" in reply and is_held_by_another(tree):
        reply["snapshot"]["journal"]["at_work"] = True
        reply["reserved_by"] = _reserved_by(tree)
