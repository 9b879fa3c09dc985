"""A private directory for the sockets and files of this run's ssh processes."""

import atexit
import itertools
import os
import tempfile
from functools import cache
from pathlib import Path

from gpunode.transport.process import Process

LONGEST_TMPDIR = 50  # A socket's whole path has about 100 bytes.
# It waits for the end of its input, which comes even if the controller is killed.
SWEEP = """
PATH=$PATH:/usr/bin:/bin
cat >/dev/null
for socket in "$0"/*.master; do ssh -F /dev/null -S "$socket" -O exit any; done >/dev/null 2>&1
rm -rf "$0"
"""

_numbers = itertools.count()


def new_path(suffix: str) -> Path:
    """Return an unused name. A master on a socket named `.master` is stopped when the controller ends."""
    return _directory() / f"{next(_numbers)}{suffix}"


@cache
def _directory() -> Path:
    usual = tempfile.gettempdir()
    # ssh would expand a percent sign, and split some of its options at a space.
    is_fit = len(os.fsencode(usual)) <= LONGEST_TMPDIR and not set(usual) & set("%$ \"'")
    directory = tempfile.mkdtemp(prefix="gpunode-", dir=usual if is_fit else "/tmp")
    sweeper = Process(["/bin/sh", "-c", SWEEP, directory], stderr=os.devnull)
    atexit.register(sweeper.close_pipes)
    return Path(directory)
