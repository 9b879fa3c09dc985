"""Frees a change from whatever started it, so that it finishes or rolls back with no controller."""

import os
import signal
import sys

from . import units
from .commands import run


def detach() -> None:
    """Returns in a child with a session and a scope of its own. The parent only waits for it."""
    # Handlers, not SIG_IGN, which the daemons' own commands would inherit.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    child = os.fork()
    if child:
        status = os.waitpid(child, 0)[1]
        if os.WIFSIGNALED(status):
            sys.exit("gpunode's process on the host was killed by signal {}".format(os.WTERMSIG(status)))
        os._exit(os.WEXITSTATUS(status))
    os.setsid()
    if units.has_systemd():
        _leave_cgroup()


def _leave_cgroup() -> None:
    """logind may kill a login's processes when it ends. Without D-Bus this fails, but so does logind."""
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    scope, pid = "gpunode-change-{}.scope".format(os.getpid()), str(os.getpid())
    properties = ["1", "PIDs", "au", "1", pid]
    run(
        [
            "busctl",
            "call",
            *manager,
            "StartTransientUnit",
            "ssa(sv)a(sa(sv))",
            scope,
            "fail",
            *properties,
            "0",
        ],
        5,
    )
