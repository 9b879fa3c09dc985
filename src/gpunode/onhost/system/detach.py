"""Detaching of a change from whatever started it, so that it finishes or rolls back with no controller."""

import os
import signal
import sys
import time

from . import units
from .commands import run
from .tree import Tree

MOVE_SECONDS = 10
IGNORED_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def detach() -> None:
    """Fork, and return in a child with its own session and scope. The parent only waits for it."""
    # Handlers, not SIG_IGN, which the daemons' own commands would inherit.
    for number in IGNORED_SIGNALS:
        signal.signal(number, lambda *_: None)
    child = os.fork()
    if child:
        status = os.waitpid(child, 0)[1]
        if os.WIFSIGNALED(status):
            sys.exit(f"gpunode's process on the host was killed by signal {os.WTERMSIG(status)}")
        os._exit(os.WEXITSTATUS(status))
    os.setsid()
    if units.has_systemd():
        _leave_cgroup()


def _leave_cgroup() -> None:
    """Move to a new scope, since logind may kill a login's processes. That needs D-Bus, as logind does."""
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    scope, pid = f"gpunode-change-{os.getpid()}.scope", str(os.getpid())
    call = ["StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail", "1", "PIDs", "au", "1", pid, "0"]
    if run(["busctl", "call", *manager, *call], MOVE_SECONDS).status != 0:
        return
    # The call only queues a job, and nothing may be changed before that has moved us.
    deadline = time.monotonic() + MOVE_SECONDS
    while scope not in Tree().text_or_empty("/proc/self/cgroup") and time.monotonic() < deadline:
        time.sleep(0.02)
