"""A command in a pod's container, through the official client. Slow to import."""

import json
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeoutError
from typing import Any

from kubernetes.stream import ws_client

from gpunode.kube.connection import configuration
from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object
from gpunode.kube.resources import Query, path_of

_PROTOCOL = "v4.channel.k8s.io"
_FORBIDDEN = 403


def run_in(context: Context, pod: Object, container: str, argv: list[str], seconds: float) -> tuple[int, str]:
    """Run a command in a container, and return its exit code and all its output."""
    query: Query = {"container": container, "command": argv, "stdout": "true", "stderr": "true"}
    path = path_of("pods/exec", pod["metadata"]["name"], pod["metadata"]["namespace"], query)
    answer: Future[tuple[str, str]] = Future()

    def worker() -> None:
        try:
            answer.set_result(_stream(context, path, seconds + 1))
        except Exception as error:
            answer.set_exception(error)

    # The client's handshake has no deadline.
    threading.Thread(target=worker, daemon=True).start()
    try:
        status, text = answer.result(seconds)
    except FutureTimeoutError:
        raise ClusterError(
            f"exec did not answer within {seconds:g} s. A failed GPU can make NVML hang"
        ) from None
    except ClusterError:
        raise
    except Exception as error:
        raise ClusterError(_failure(error)) from None
    return _exit_code(status, text), text


def _stream(context: Context, target: str, seconds: float) -> tuple[str, str]:
    settings, headers = configuration(context), {"sec-websocket-protocol": _PROTOCOL}
    if settings.host.startswith("https"):  # No token travels in the clear.
        credentials: Mapping[str, Any] = settings.auth_settings()
        headers |= {entry["key"].lower(): entry["value"].strip() for entry in credentials.values()}
    streams: Any = ws_client  # It has no annotations.
    client = streams.WSClient(settings, "ws" + settings.host.removeprefix("http") + target, headers, True)
    try:
        client.run_forever(timeout=seconds)
        return client.read_channel(ws_client.ERROR_CHANNEL), client.read_all()
    finally:
        client.close()


def _status(text: str | bytes | None) -> Object:
    try:
        status = json.loads(text or "")
    except ValueError:
        return {}
    return status if isinstance(status, dict) else {}


def _exit_code(status_text: str, output: str) -> int:
    status = _status(status_text)
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", []):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    if not status:
        raise ClusterError("the connection was lost during exec")
    raise ClusterError(f"{status.get('message', '')} {output}".strip())


def _failure(error: Exception) -> str:
    """Describe a failed exec without the error's own text, which may quote headers."""
    code = getattr(error, "status_code", None)
    said = _status(getattr(error, "resp_body", None)).get("message", "no reason given")
    if code == _FORBIDDEN and "cannot " in said:
        return "the kubeconfig's user needs the RBAC verbs `get` and `create` on `pods/exec`"
    if code:
        return f"exec was refused ({code}): {said}"
    return f"exec failed: {getattr(error, 'strerror', None) or type(error).__name__}"
