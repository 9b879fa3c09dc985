"""Sockets to an API server, through its proxy and in TLS. Requests and exec streams both start here."""

import http.client
import socket
import ssl
from contextlib import ExitStack
from typing import cast
from urllib.parse import urlsplit

import socks
from urllib3.util.ssltransport import SSLTransport

from gpunode.kube.credentials import Keys
from gpunode.kube.errors import CutOffError, UnavailableError
from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import ClusterError
from gpunode.kube.proxy import PORTS, Proxy, host_and_port, proxy_of
from gpunode.kube.tls import tls_contexts

# Probes keep a load balancer from forgetting a quiet connection, and end one whose other side is gone.
_PROBE_AFTER_SECONDS, _PROBE_EVERY_SECONDS = 30, 10
_TCP_KEEPIDLE: int = getattr(socket, "TCP_KEEPIDLE", 0x10)  # macOS has it under another name.


class Route:
    def __init__(self, context: Context, keys: Keys) -> None:
        self.url = urlsplit(context.cluster["server"])
        self.host, self.port = self.url.hostname or "", self.url.port or PORTS[self.url.scheme]
        self._context = context
        self._proxy = proxy = proxy_of(context)
        # An HTTP proxy is handed plain requests whole, since many allow a tunnel only for TLS.
        self.forwarder = proxy if proxy and not proxy.is_socks and self.url.scheme == "http" else None
        has_tls = "https" in (self.url.scheme, proxy and proxy.scheme)
        self._tls: list[ssl.SSLContext | None] = [*tls_contexts(context, keys)] if has_tls else [None]

    def open(self, seconds: float, is_for_stream: bool = False) -> socket.socket:
        """Return a new connection, on which each step may take `seconds`."""
        untrusted = []
        for tls in self._tls:
            try:
                return self._open(tls, seconds, is_for_stream)
            except ssl.SSLCertVerificationError as error:
                untrusted.append(error)
            except (OSError, http.client.HTTPException, ValueError) as error:
                raise self.unanswered(error, seconds, was_sent=False) from None
        raise ClusterError(
            f"the TLS certificate of {self._server} is not trusted: {untrusted[0].verify_message}"
        )

    def unanswered(self, error: BaseException, seconds: float, was_sent: bool = True) -> ClusterError:
        """Describe a failed connection. A library's own text is not used, since it may quote headers."""
        cause = _first_cause(error)
        if isinstance(cause, TimeoutError):
            return UnavailableError(f"{self._server} did not answer within {seconds:g} s")
        if isinstance(cause, socks.SOCKS5AuthError) and self._proxy:
            return _login_refused(self._proxy)
        is_cut_off = isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError)
        if isinstance(cause, ssl.SSLError) and not is_cut_off:
            files = " or ".join(dict.fromkeys(map(str, (self._context.file, self._context.user_file))))
            return ClusterError(
                f"the TLS connection to {self._server} failed ({cause.reason}). "
                f"Check the server, certificates and key in {files}"
            )
        if isinstance(cause, ValueError) and not was_sent:
            return ClusterError(f"the kubeconfig {self._context.file} has a malformed host name")
        if is_cut_off or isinstance(cause, ConnectionResetError | BrokenPipeError):
            reason = None
        else:
            reason = cause.msg if isinstance(cause, socks.ProxyError) else getattr(cause, "strerror", None)
        text = f"cannot reach {self._server}: {reason or 'the connection was lost'}"
        return UnavailableError(text) if reason else CutOffError(text, was_sent)

    @property
    def _server(self) -> str:
        through = f" (through {self._proxy}, from {self._proxy.source})" if self._proxy else ""
        return f"the API server at {self._context.address}{through}"

    def _open(self, tls: ssl.SSLContext | None, seconds: float, is_for_stream: bool) -> socket.socket:
        proxy = self._proxy
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(self._connect(seconds))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, _PROBE_AFTER_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _PROBE_EVERY_SECONDS)
            if tls and proxy and proxy.scheme == "https":  # kubectl checks it as it checks the server.
                name = self._name(proxy.host)
                connection = on_failure.enter_context(tls.wrap_socket(connection, server_hostname=name))
            if proxy and not proxy.is_socks and (is_for_stream or not self.forwarder):
                self._tunnel(connection, proxy)
            if tls and self.url.scheme == "https":
                if proxy and proxy.scheme == "https":
                    connection = cast(socket.socket, _TlsInTls(connection, tls, self._name(self.host)))
                else:
                    connection = tls.wrap_socket(connection, server_hostname=self._name(self.host))
            on_failure.pop_all()
        return connection

    def _name(self, host: str) -> str:
        """Return the name that a certificate must have."""
        return str(self._context.cluster.get("tls-server-name") or host).rstrip(".")

    def _connect(self, seconds: float) -> socket.socket:
        proxy = self._proxy
        if proxy and proxy.is_socks:
            connection: socket.socket = socks.create_connection(
                (self.host, self.port),
                seconds,
                proxy_type=socks.SOCKS5,
                proxy_addr=proxy.host,
                proxy_port=proxy.port,
                proxy_rdns=True,
                proxy_username=proxy.user,
                proxy_password=proxy.password,
            )
            return connection
        first = proxy or self
        return socket.create_connection((first.host, first.port), seconds)

    def _tunnel(self, connection: socket.socket, proxy: Proxy) -> None:
        target = host_and_port(self.host, self.port)
        headers = "".join(f"{name}: {value}\r\n" for name, value in {"Host": target, **proxy.headers}.items())
        connection.sendall(f"CONNECT {target} HTTP/1.1\r\n{headers}\r\n".encode())
        with http.client.HTTPResponse(connection) as answer:
            answer.begin()
        if answer.status == http.client.PROXY_AUTHENTICATION_REQUIRED:
            raise _login_refused(proxy)
        if answer.status != http.client.OK:
            kind = UnavailableError if answer.status >= 500 else ClusterError
            raise kind(f"cannot reach {self._server}: the proxy answered with status {answer.status}")


class _TlsInTls(SSLTransport):
    def shutdown(self, how: int) -> None:
        """End the connection, as a websocket's `abort` asks of its socket."""
        self.socket.shutdown(how)


def _login_refused(proxy: Proxy) -> ClusterError:
    problem = "did not accept the login" if proxy.user else "needs a login"
    return ClusterError(f"{proxy} {problem}. Check {proxy.source}")


def _first_cause(error: BaseException) -> BaseException:
    """Return the socket's own error from inside a library's."""
    if isinstance(error, socks.ProxyError):
        inner = error.socket_err
    elif isinstance(error, OSError):
        inner = None
    else:
        inner = error.__cause__ or next((arg for arg in error.args if isinstance(arg, Exception)), None)
    return error if inner is None else _first_cause(inner)
