"""Serves a watch's metrics, and says whether its loop still turns."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from typing import Any

import gevent
from gevent.pywsgi import WSGIServer

from gpunode.errors import GpunodeError
from gpunode.watch.loop import Watch

MOST_CLIENTS = 256
CLIENT_SECONDS = 5


class _Server(WSGIServer):  # type: ignore[misc]
    def handle(self, client: socket.socket, address: object) -> None:
        # Silent clients would otherwise use up the room, and the kubelet's probe would fail.
        with gevent.Timeout(CLIENT_SECONDS, False), client:
            super().handle(client, address)


def _answer(watch: Watch, path: str) -> tuple[str, str]:
    if path == "/healthz":
        return ("503 Service Unavailable", "The loop is stuck.\n") if watch.is_stuck else ("200 OK", "ok\n")
    if path == "/metrics":
        return "200 OK", watch.metrics
    return "404 Not Found", "There are only /metrics and /healthz.\n"


@contextlib.contextmanager
def serving(watch: Watch, address: str, port: int) -> Iterator[None]:
    def application(request: dict[str, Any], start: Callable[..., object]) -> list[bytes]:
        status, text = _answer(watch, request["PATH_INFO"])
        start(status, [("Content-Type", "text/plain; version=0.0.4; charset=utf-8"), ("Connection", "close")])
        return [text.encode()]

    server = _Server((address, port), application, spawn=MOST_CLIENTS, log=None, error_log=None)
    try:
        server.start()
    except OSError as error:
        cause = str(error.strerror).partition(": (")[0]
        raise GpunodeError(f"cannot listen on port {port} of {address}: {cause}") from None
    try:
        yield
    finally:
        server.stop(0)
