"""A stand-in API server whose answers a test scripts, and proxies to it. All listen on loopback."""

import base64
import hashlib
import json
import select
import socket
import socketserver
import struct
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from gpunode.kube.api import Api
from gpunode.kube.choice import Choice
from gpunode.kube.exec import run_in
from tests.support.kube.certificates import AUTHORITY, HERE, Certificate, encoded

RESET, SILENCE = "reset", "silence"
VERSION = "v1.34.3"
POD = {"metadata": {"name": "pod", "namespace": "default"}}
_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handler, tls):
        super().__init__(("127.0.0.1", 0), handler)
        self.tls, self.port, self.seen, self.connections = tls, self.server_address[1], [], []
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def finish_request(self, request, address):
        with suppress(OSError), self.tls.wrap_socket(request, True) if self.tls else request as connection:
            self.connections.append(connection)
            super().finish_request(connection, address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _ApiHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        peer = self.connection.getpeercert() if self.server.tls else None
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, peer=peer))
        step = self.server.script.pop(0) if self.server.script else None
        if step == RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        elif step == SILENCE:
            self.rfile.read()
        elif step is None and self.headers["Upgrade"]:
            self._stream()
        else:
            self._answer(*(step or (200, {}, {"gitVersion": VERSION, "items": []})))

    do_POST = do_PATCH = do_DELETE = do_GET

    def _answer(self, code, headers, body=None):
        status = {"apiVersion": "v1", "kind": "Status", "metadata": {}}
        data = json.dumps(
            {**status, "status": "Success" if code < 300 else "Failure", **(body or {})}
        ).encode()
        self.send_response(code)
        for name, value in {
            **headers,
            "Content-Type": "application/json",
            "Content-Length": len(data),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _stream(self):
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + _WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.send_header("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
        self.end_headers()
        for frame in self.server.frames:
            if frame == SILENCE:
                self.rfile.read()
            else:
                self.wfile.write(bytes([0x82, len(frame)]) + frame)
        self.close_connection = True

    def log_message(self, *_):
        pass


class PlayedServer(_Server):
    """Each request takes a step from `script`: RESET, SILENCE, (code, headers, body), or None to succeed."""

    def __init__(self, directory):
        self.directory, self.script = directory, []
        self.frames = [b"\x01", b"\x01hello", b'\x03{"status": "Success"}']
        self.authority = Certificate("authority", AUTHORITY)
        super().__init__(_ApiHandler, Certificate("api", HERE, issuer=self.authority).serving(directory))

    def kubeconfig(self, user=None, host="127.0.0.1", **cluster):
        server = f"{'https' if self.tls else 'http'}://{host}:{self.port}"
        given = {key.replace("_", "-"): value for key, value in cluster.items()}
        cluster = {"server": server, "certificate-authority-data": encoded(self.authority.pem), **given}
        config = {
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": cluster}],
            "users": [{"name": "only", "user": user or {"token": "token"}}],
        }
        (self.directory / "config").write_text(json.dumps(config))
        return self.directory / "config"

    def client(self, *arguments, **cluster):
        return client_of(self.kubeconfig(*arguments, **cluster))

    @property
    def tokens(self):
        return [request.headers.get("Authorization", "").removeprefix("Bearer ") for request in self.seen]


class _ProxyHandler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        first = self.rfile.read(1)
        asked = self._socks() if first == b"\x05" else self._http(first)
        if not asked:
            return
        host, port, request = asked
        self.server.seen.append(host)
        with socket.create_connection(("127.0.0.1", port)) as onward:
            onward.sendall(request)
            other = {self.connection: onward, onward: self.connection}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def _socks(self):
        read, login = self.rfile.read, self.server.login
        methods = read(read(1)[0])
        if login and 2 not in methods:
            return self.connection.sendall(b"\x05\xff")
        self.wfile.write(b"\x05\x02" if login else b"\x05\x00")
        if login:
            given = b":".join([read(read(2)[1]), read(read(1)[0])]).decode()
            self.wfile.write(bytes([1, given != login]))
            if given != login:
                return None
        host = socket.inet_ntoa(read(4)) if read(4)[3] == 1 else read(read(1)[0]).decode()
        port = int.from_bytes(read(2), "big")
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return host, port, b""

    def _http(self, first):
        request = first + b"".join(iter(self.rfile.readline, b"\r\n")) + b"\r\n"
        if self.server.login and b"Basic " + base64.b64encode(self.server.login.encode()) not in request:
            return self.connection.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        method, target = request.decode().split()[:2]
        host, port = target.removeprefix("http://").partition("/")[0].split(":")
        if method == "CONNECT":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return host, int(port), b"" if method == "CONNECT" else request


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with PlayedServer(tmp_path) as played:
        yield played


@pytest.fixture
def start_proxy():
    """Starts a proxy for HTTP and SOCKS. It takes every host for 127.0.0.1, and lists them in `seen`."""
    with ExitStack() as running:

        def start(login="", tls=None):
            proxy = running.enter_context(_Server(_ProxyHandler, tls))
            proxy.login = login
            return proxy

        yield start


def client_of(kubeconfig):
    return Api(Choice(str(kubeconfig), None).read)


def by_request(client):
    return client.version() == VERSION


def by_exec(client):
    return run_in(client, POD, "main", ["true"], 5) == (0, "hello")


both_ways = pytest.mark.parametrize("reaches", [by_request, by_exec])
