"""The system's log, through the socket on which journald and every syslog daemon listen."""

import contextlib
import socket

from .tree import Tree

SOCKET = "/dev/log"
IDENTIFIER = "gpunode"
USER_NOTICE = 13
SECONDS = 2  # The C library's `syslog` would wait for ever for a daemon that hangs.


def write(tree: Tree, line: str) -> None:
    """Send one line, or give up in silence."""
    for kind in (socket.SOCK_DGRAM, socket.SOCK_STREAM):  # syslog-ng may listen on a stream.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, kind) as connection:
            connection.settimeout(SECONDS)
            connection.connect(tree.locate(SOCKET))
            connection.sendall(f"<{USER_NOTICE}>{IDENTIFIER}: {line}\n".encode())
            return
