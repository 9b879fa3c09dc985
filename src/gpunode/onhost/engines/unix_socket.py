"""A connection to an engine's Unix socket."""

import contextlib
import socket
import struct
from typing import Iterator


@contextlib.contextmanager
def connected(path: str, seconds: float) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(seconds)
        connection.connect(path)
        yield connection


def peer_pid(connection: socket.socket) -> int:
    """Return the PID of the process that opened the socket."""
    return int(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
