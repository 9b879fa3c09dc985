"""Single requests to one cluster. TLS and HTTP are slow to import, so `api` imports this at first use."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import urllib3
import websocket
from urllib3.connection import HTTPConnection

from gpunode.kube.credentials import Keys, Login
from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import FIELD_MANAGER
from gpunode.kube.route import Route
from gpunode.onhost.encoding import to_wire

EXEC_PROTOCOL = "v4.channel.k8s.io"
# urllib3 logs a warning for each connection that it has no room to keep.
_KEPT_CONNECTIONS = 1024


@dataclass(frozen=True)
class Answer:
    code: int
    data: bytes = b""
    retry_after: str = ""
    stream: websocket.WebSocket | None = None


class _RoutedConnection(HTTPConnection):
    def __init__(self, *arguments: Any, route: Route, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._route = route

    def connect(self) -> None:
        self.sock = self._route.open(cast(float, self.timeout))


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _RoutedConnection

    def __init__(self, route: Route) -> None:
        super().__init__(route.host, route.port, maxsize=_KEPT_CONNECTIONS, route=route)


class ApiConnection:
    """The connections that are made with one set of keys. Nothing is repeated or redirected here."""

    def __init__(self, context: Context, keys: Keys) -> None:
        self._route = Route(context, keys)
        self._pool = _Pool(self._route)
        self._address, self._prefix = context.address, self._route.url.path.rstrip("/")

    def send(
        self,
        login: Login,
        seconds: float,
        method: str,
        target: str,
        body: Mapping[str, Any] | None,
        form: str,
    ) -> Answer:
        headers = urllib3.HTTPHeaderDict({"Host": self._address, "User-Agent": FIELD_MANAGER})
        headers.extend({"Accept": "application/json", "Accept-Encoding": "gzip", "Content-Type": form})
        # This sends UTF-8, since http.client encodes headers as Latin-1.
        headers.extend([(name, to_wire(value)) for name, value in login.headers])
        target = self._prefix + target
        if proxy := self._route.forwarder:
            target = f"http://{self._address}{target}"
            headers.extend(proxy.headers)
        data = None if body is None else json.dumps(body)
        try:
            response = self._pool.urlopen(
                method, target, data, headers, retries=False, assert_same_host=False, timeout=seconds
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            # What broke this connection, such as a restart, has probably broken the idle ones too.
            self._pool = _Pool(self._route)
            raise self._route.unanswered(error, seconds) from None
        return Answer(response.status, response.data, response.headers.get("Retry-After", ""))

    def upgrade(self, login: Login, seconds: float, target: str) -> Answer:
        """Ask for a websocket. If the server agrees, the answer has the stream."""
        stream = websocket.WebSocket()
        try:
            stream.connect(
                f"ws://{self._address}{self._prefix}{target}",
                socket=self._route.open(seconds, is_for_stream=True),
                host=self._address,
                header=[
                    f"{name}: {value}" for name, value in (("User-Agent", FIELD_MANAGER), *login.headers)
                ],
                subprotocols=[EXEC_PROTOCOL],
                suppress_origin=True,
                redirect_limit=0,  # A redirect would take the credentials elsewhere.
            )
        except websocket.WebSocketBadStatusException as error:
            retry_after = (error.resp_headers or {}).get("retry-after", "")
            return Answer(error.status_code, error.resp_body or b"", retry_after)
        except websocket.WebSocketTimeoutException:
            raise self._route.unanswered(TimeoutError(), seconds) from None
        except (websocket.WebSocketException, OSError) as error:
            if redirect := stream.getstatus():
                return Answer(redirect)
            raise self._route.unanswered(error, seconds) from None
        stream.settimeout(None)
        return Answer(101, stream=stream)
