"""Runs OpenSSH's own programs on the controller."""

import subprocess
from collections.abc import Sequence

from gpunode.errors import HostError

NO_OPENSSH = "gpunode needs OpenSSH's ssh and ssh-keygen on this machine; install the OpenSSH client"


def run(command: Sequence[str], stdin: str = "") -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", errors="surrogateescape"
        )
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError) and command[0] in ("ssh", "ssh-keygen")
        raise HostError(NO_OPENSSH if is_missing else f"{command[0]} cannot be run: {error}") from None


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join(done.stderr.split())[:500] or f"exit status {done.returncode}"
