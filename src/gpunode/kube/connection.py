"""The official client, set up from one context. It is slow to import, so `api` imports it at first use."""

import json
import os
import ssl
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import urlsplit

import urllib3
from kubernetes.client import ApiClient, Configuration
from kubernetes.config.kube_config import KubeConfigLoader
from kubernetes.stream import ws_client
from websocket import WebSocket, WebSocketBadStatusException, WebSocketException

from gpunode.kube.credentials import resolve_user
from gpunode.kube.errors import UnavailableError, failure
from gpunode.kube.kubeconfig import LOOPBACK, PATH_KEYS, Context
from gpunode.kube.nodes import FIELD_MANAGER, ClusterError

# urllib3 logs a warning for each connection that it has no room to keep.
_KEPT_CONNECTIONS = 1024


class ApiConnection:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._files = " or ".join(dict.fromkeys(map(str, (context.file, context.user_file))))
        try:
            settings = self._settings = configuration(context)
            self._url: str = settings.host
            self._headers = {"Accept": "application/json", "User-Agent": FIELD_MANAGER}
            self._headers["Accept-Encoding"] = "gzip"
            if self._url.startswith("https"):  # As with kubectl, no token travels in the clear.
                credentials: Mapping[str, Any] = settings.auth_settings()
                for credential in credentials.values():
                    self._headers[credential["key"]] = credential["value"].strip()
            # Plain JSON, not the generated models: those reject what a newer or older server may send.
            self._pool = ApiClient(settings).rest_client.pool_manager
        except ClusterError:
            raise
        except Exception:  # The client raises all kinds, and their texts may quote the file.
            raise self._unusable() from None

    @property
    def token(self) -> str:
        return self._headers.get("authorization", "").removeprefix("Bearer ")

    def send(
        self, method: str, target: str, body: Mapping[str, Any] | None, seconds: float, content_type: str
    ) -> tuple[int, bytes]:
        try:
            response = self._pool.request(
                method,
                self._url + target,
                body=None if body is None else json.dumps(body),
                headers={**self._headers, "Content-Type": content_type},
                timeout=seconds,
                # urllib3 would follow redirects, and sleep for a Retry-After past the caller's deadline.
                retries=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unanswered(error, seconds) from None
        except ValueError:  # A token that cannot be a header. The text quotes it.
            raise self._unusable() from None
        return response.status, response.data

    def open_websocket(self, target: str) -> WebSocket:
        url, streams = "ws" + self._url.removeprefix("http") + target, cast(Any, ws_client)
        headers = {**self._headers, "sec-websocket-protocol": "v4.channel.k8s.io"}
        try:
            return cast(WebSocket, streams.create_websocket(self._settings, url, headers))
        except WebSocketBadStatusException as error:
            try:
                status = json.loads(error.resp_body or "")
            except ValueError:
                status = {}
            raise failure(error.status_code, status, self._context, "get", "pods/exec", "") from None
        except (WebSocketException, OSError) as error:
            raise self._unanswered(error, 0) from None

    def _unusable(self) -> ClusterError:
        return ClusterError(
            f"the kubeconfig {self._files} has a malformed certificate, key, token or proxy setting"
        )

    def _unanswered(self, error: Exception, seconds: float) -> ClusterError:
        server = f"the API server at {self._context.address}"
        cause = _first_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ClusterError(f"the TLS certificate of {server} is not trusted: {cause.verify_message}")
        if isinstance(cause, TimeoutError):
            return UnavailableError(f"{server} did not answer within {seconds:g} s")
        is_cut_off = isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError)
        if isinstance(cause, ssl.SSLError) and not is_cut_off:
            return ClusterError(
                f"the TLS connection to {server} failed ({cause.reason or 'unreadable PEM'}). "
                f"Check the server, certificates and key in {self._files}"
            )
        reason = cause.strerror if isinstance(cause, OSError) else None
        return UnavailableError(f"cannot reach {server}: {reason or 'the connection was lost'}")


def configuration(context: Context) -> Configuration:
    cluster, user = dict(context.cluster), resolve_user(context)
    # The client would take the string "no" for true.
    cluster["insecure-skip-tls-verify"] = cluster.get("insecure-skip-tls-verify") is True
    cluster["server"] = cluster["server"].rstrip("/")
    for key in PATH_KEYS:
        section = cluster if key == "certificate-authority" else user
        if section.get(key) and not os.access(section[key], os.R_OK):
            file = context.user_file if section is user else context.file
            raise ClusterError(f"cannot read the file that `{key}` names in the kubeconfig {file}")
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": _without_blanks(cluster)}],
        "users": [{"name": "only", "user": _without_blanks(user)}],
    }
    settings = Configuration()
    loader: Any = KubeConfigLoader  # It has no annotations.
    loader(document, "only").load_and_set(settings)
    if not settings.verify_ssl:  # The kubeconfig asks for that.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    settings.connection_pool_maxsize = _KEPT_CONNECTIONS
    # Like kubectl, never send loopback traffic to the environment's proxy.
    if cluster.get("proxy-url") or urlsplit(settings.host).hostname in LOOPBACK:
        settings.proxy = cluster.get("proxy-url")
    return settings


def _without_blanks(section: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the empty values, which kubectl reads as absent."""
    return {key: value for key, value in section.items() if value not in (None, "")}


def _first_cause(error: BaseException) -> BaseException:
    """Return the socket's own error from inside urllib3's."""
    while not isinstance(error, OSError):
        inner = error.__cause__ or next((arg for arg in error.args if isinstance(arg, Exception)), None)
        if inner is None:
            break
        error = inner
    return error
