"""One HTTP request to an engine's Unix socket."""

from typing import NamedTuple, Optional, Tuple

from .unix_socket import connected, peer_pid

MAX_REPLY_BYTES = 16 * 1024 * 1024


class Reply(NamedTuple):
    pid: int  # Of the process that opened the socket.
    status: int
    body: bytes


def request(
    path: str, method: str, resource: str, seconds: float, body: Optional[bytes] = None, kind: str = "json"
) -> Reply:
    """Send one request, with any body as `application/KIND`. Raise `OSError` if there is no reply."""
    with connected(path, seconds) as connection:
        pid = peer_pid(connection)
        import http.client  # Slow, and most hosts have no such socket.

        client = http.client.HTTPConnection("localhost")
        client.sock = connection
        try:
            client.request(method, resource, body, {"Content-Type": "application/" + kind} if body else {})
            reply = client.getresponse()
            return Reply(pid, reply.status, reply.read(MAX_REPLY_BYTES))
        except http.client.HTTPException:
            raise OSError("the answer is not HTTP") from None


def get(path: str, resource: str, seconds: float = 5) -> Tuple[int, bytes]:
    """Return the PID of the socket's listener and the reply's body. Raise `OSError` unless it is a 200."""
    reply = request(path, "GET", resource, seconds)
    if reply.status != 200:
        raise OSError(f"it answers {resource} with status {reply.status}")
    return reply.pid, reply.body
