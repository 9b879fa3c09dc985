"""A `ProxyCommand`. paramiko's has no shell, spins once its program has ended, and never closes its pipes."""

import os
import socket
import subprocess
import tempfile

from gpunode.onhost.redact.masking import scrub


class ProxyCommand:
    def __init__(self, command: str) -> None:
        self.socket, theirs = socket.socketpair()
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115  It lasts until `close`.
        with theirs:
            os.set_blocking(theirs.fileno(), True)
            self._process = subprocess.Popen(
                f"exec {command}",
                shell=True,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._complaints,
            )

    def last_words(self) -> str:
        self._complaints.seek(0)
        lines = self._complaints.read(1 << 16).decode("utf-8", "replace").strip().splitlines()
        return scrub(lines[-1])[:500] if lines else ""

    def close(self) -> None:
        self.socket.close()
        self._complaints.close()
        self._process.terminate()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()
