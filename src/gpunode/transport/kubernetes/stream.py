"""One exec in the pod, as bytes in and bytes out."""

import contextlib
import json
from collections.abc import Iterator

from websocket import WebSocketException

from gpunode.kube.api import Api
from gpunode.kube.errors import UnavailableError, one_line
from gpunode.kube.pods import SHELL
from gpunode.transport.kubernetes.spool import POLL_SECONDS

STDIN, STDOUT, STDERR, STATUS = (bytes([channel]) for channel in range(4))
FRAME_BYTES = 1 << 17
SILENT_SECONDS = POLL_SECONDS + 25


class Stream:
    """The stream of an exec. Any end before the bytes that were asked for raises `UnavailableError`.

    The exec's own status proves nothing: a stream that a restart has cut can end in "Success".
    """

    def __init__(self, api: Api, pod: str, namespace: str, argv: list[str], has_input: bool) -> None:
        channels = dict.fromkeys(["stdout", "stderr", *(["stdin"] if has_input else [])], "true")
        self._socket = api.open_exec(pod, namespace, {"container": SHELL, "command": argv, **channels})
        self._socket.settimeout(SILENT_SECONDS)
        self._unread, self._complaint = b"", b""

    def close(self) -> None:
        self._socket.shutdown()

    def write(self, data: bytes) -> None:
        with self._as_cut():
            for start in range(0, len(data), FRAME_BYTES):
                self._socket.send_binary(STDIN + data[start : start + FRAME_BYTES])

    def line(self) -> bytes:
        while b"\n" not in self._unread:
            self._unread += self._receive()
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def read(self, most: int) -> bytes:
        """Return at least one byte, and at most `most`."""
        waiting = self._unread or self._receive()
        self._unread = waiting[most:]
        return waiting[:most]

    def _receive(self) -> bytes:
        with self._as_cut():
            while self._socket.connected:
                frame = self._socket.recv_data()[1]
                channel, data = frame[:1], frame[1:]
                if channel == STDOUT and data:
                    return bytes(data)
                if channel == STDERR:
                    self._complaint = (self._complaint + data)[-1000:]
                elif channel == STATUS and data:
                    self._complaint += str(json.loads(data).get("message", "")).encode()
                    break
        raise self._cut()

    @contextlib.contextmanager
    def _as_cut(self) -> Iterator[None]:
        try:
            yield
        except (WebSocketException, OSError, ValueError):
            raise self._cut() from None

    def _cut(self) -> UnavailableError:
        return UnavailableError(one_line(self._complaint.decode(errors="replace")) or "the stream was cut")
