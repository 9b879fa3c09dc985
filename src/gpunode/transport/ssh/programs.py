"""Runs OpenSSH's own programs on the controller."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Sequence

import gevent
from gevent import monkey

from gpunode.errors import HostError

NO_OPENSSH = "gpunode needs OpenSSH's ssh and ssh-keygen on this machine; install the OpenSSH client"


def run(command: Sequence[str], stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Under gevent, `subprocess` forks the whole controller, which costs more than the program itself."""
    if monkey.is_module_patched("os"):
        gevent.get_hub().loop.install_sigchld()  # Or gevent misses the end of a program that is quick.
    with contextlib.ExitStack() as closing:
        streams = [closing.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(3)]
        os.pwrite(streams[0].fileno(), os.fsencode(stdin), 0)
        redirections = [(os.POSIX_SPAWN_DUP2, one.fileno(), number) for number, one in enumerate(streams)]
        try:
            pid = os.posix_spawnp(command[0], list(command), os.environ, file_actions=redirections)
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError) and command[0] in ("ssh", "ssh-keygen")
            raise HostError(NO_OPENSSH if is_missing else f"{command[0]} cannot be run: {error}") from None
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        stdout, stderr = (os.fsdecode(os.pread(one.fileno(), one.tell(), 0)) for one in streams[1:])
    return subprocess.CompletedProcess(command, status, stdout, stderr)


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join(done.stderr.split())[:500] or f"exit status {done.returncode}"
