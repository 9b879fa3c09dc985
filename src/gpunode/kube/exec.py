"""A command in a pod's container. Slow to import."""

import json
import time

from websocket import ABNF, WebSocket, WebSocketException, WebSocketTimeoutException

from gpunode.kube.api import Api
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object
from gpunode.kube.resources import Query

_STATUS_CHANNEL = b"\x03"


def run_in(api: Api, pod: Object, container: str, argv: list[str], seconds: float) -> tuple[int, str]:
    """Run a command in a container, and return its exit code and all its output."""
    query: Query = {"container": container, "command": argv, "stdout": "true", "stderr": "true"}
    stream = api.open_exec(pod["metadata"]["name"], pod["metadata"]["namespace"], query)
    try:
        status, output = _read_to_end(stream, time.monotonic() + seconds)
    except (TimeoutError, WebSocketTimeoutException):
        raise ClusterError(
            f"exec did not answer within {seconds:g} s. A failed GPU can make NVML hang"
        ) from None
    except (WebSocketException, OSError):
        status, output = b"", b""
    finally:
        stream.shutdown()
    text = output.decode(errors="replace")
    return _exit_code(status, text), text


def _read_to_end(stream: WebSocket, deadline: float) -> tuple[bytes, bytes]:
    """Return the command's status, which comes last, and what it wrote to either stream."""
    output = bytearray()
    while (left := deadline - time.monotonic()) > 0:
        stream.settimeout(left)
        # With control frames, or a server's pings would keep this call from returning.
        kind, frame = stream.recv_data(control_frame=True)
        if kind == ABNF.OPCODE_CLOSE:
            return b"", bytes(output)
        if kind == ABNF.OPCODE_BINARY and frame[1:]:
            if frame[:1] == _STATUS_CHANNEL:
                return frame[1:], bytes(output)
            output += frame[1:]
    raise TimeoutError


def _exit_code(status_text: bytes, output: str) -> int:
    try:
        status = json.loads(status_text)
    except ValueError:
        raise ClusterError("the connection was lost during exec") from None
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", []):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise ClusterError(f"{status.get('message', '')} {output}".strip())
