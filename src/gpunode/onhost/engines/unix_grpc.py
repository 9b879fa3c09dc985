"""Just enough HTTP/2 for one gRPC call, since most hosts have no library for it."""

import socket
import struct
from typing import Tuple

from . import hpack
from .protobuf import Value, message
from .unix_socket import connected

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM = ACK = 1
END_HEADERS = 4
INITIAL_WINDOW_SIZE = 4
WINDOW = 1 << 24
SERVERS_WINDOW, FRAME_BYTES = 65535, 16384
SECONDS = 60


class Refused(Exception):
    """An error that the server answered with."""


def call(connection: socket.socket, method: str, body: bytes, namespace: str = "k8s.io") -> bytes:
    """Return the reply message, which is empty if the server answered with an error."""
    return _exchange(connection, method, body, namespace)[0]


def ask(path: str, seconds: float, method: str, body: bytes = b"", namespace: str = "k8s.io") -> bytes:
    """Like `call`, on a new connection to the socket at `path`."""
    with connected(path, seconds) as connection:
        return call(connection, method, body, namespace)


def request(path: str, method: str, *parts: Tuple[int, Value]) -> bytes:
    """Send a message of these fields to a socket, and return the reply. Raise `Refused` or `OSError`."""
    with connected(path, SECONDS) as connection:
        reply, trailers = _exchange(connection, method, message(*parts), "k8s.io")
    outcome = hpack.read(trailers)
    if "grpc-status" not in outcome:
        raise OSError("the call was cut off")
    if outcome["grpc-status"] != "0":
        import urllib.parse

        raise Refused(urllib.parse.unquote(outcome.get("grpc-message", "")))
    return reply


def _frame(kind: int, flags: int, stream: int, body: bytes = b"") -> bytes:
    return len(body).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + body


def _exchange(connection: socket.socket, method: str, body: bytes, namespace: str) -> Tuple[bytes, bytes]:
    """Return the reply message, and all the headers that came with it."""
    headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", method),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
        ("containerd-namespace", namespace),
    ]
    connection.sendall(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + _frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, WINDOW))
        + _frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW))
        + _frame(HEADERS, END_HEADERS, 1, hpack.write(headers))
    )
    unsent = struct.pack(">BI", 0, len(body)) + body
    room = [SERVERS_WINDOW, SERVERS_WINDOW]  # Of the connection, and of our one stream.
    reply, trailers, has_ended = b"", b"", False
    with connection.makefile("rb") as stream:
        while True:
            while unsent and min(room):
                piece = unsent[: min(FRAME_BYTES, *room)]
                unsent, room = unsent[len(piece) :], [left - len(piece) for left in room]
                connection.sendall(_frame(DATA, 0 if unsent else END_STREAM, 1, piece))
            head = stream.read(9)
            if len(head) < 9:
                raise OSError("the connection closed before the answer")
            kind, flags, data = head[3], head[4], stream.read(int.from_bytes(head[:3], "big"))
            if kind == DATA:
                reply += data
            elif kind in (HEADERS, CONTINUATION):
                trailers += data
            elif kind == WINDOW_UPDATE:
                room[bool(head[8])] += int.from_bytes(data, "big")
            elif kind in (SETTINGS, PING) and not flags & ACK:
                connection.sendall(_frame(kind, ACK, 0, data if kind == PING else b""))
            has_ended = has_ended or (kind in (DATA, HEADERS) and bool(flags & END_STREAM))
            if kind in (RESET, GOAWAY) or (has_ended and (kind == DATA or flags & END_HEADERS)):
                return reply[5:], trailers
