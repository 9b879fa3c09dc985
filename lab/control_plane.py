"""The etcd and kube-apiserver processes, and requests to them."""

import http.client
import json
import socket
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lab.cache.kubernetes import kubernetes_programs
from lab.commands import LabError, run, wait_until

_LOOPBACK = "127.0.0.1"


class ControlPlane:
    """All that it takes is given back when `cleanup` closes."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder = folder
        self._cleanup = cleanup
        self._port = self._reserve_port()
        self.url = f"https://{_LOOPBACK}:{self._port}"
        self.server_certificate, self._server_key = self._certify("server", "/CN=lab")
        self.admin_certificate, self.admin_key = self._certify("admin", "/O=system:masters/CN=admin")
        self._tls = ssl.create_default_context(cafile=self.server_certificate)
        self._tls.load_cert_chain(self.admin_certificate, self.admin_key)
        self._etcd_url = self._start_etcd()
        self._api_server: subprocess.Popen[bytes] | None = None

    def start_api_server(self) -> None:
        if self._api_server is not None:
            return
        process = self._api_server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={_LOOPBACK}",
            f"--advertise-address={_LOOPBACK}",
            f"--secure-port={self._port}",
            f"--tls-cert-file={self.server_certificate}",
            f"--tls-private-key-file={self._server_key}",
            f"--client-ca-file={self.admin_certificate}",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self.server_certificate}",
            f"--service-account-signing-key-file={self._server_key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=RBAC",
            # The reconciler rejects a loopback address.
            "--endpoint-reconciler-type=none",
            # Both rely on a controller: to make each namespace's account, and to lift a new Node's taint.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        wait_until(lambda: process.poll() is not None or self._is_ready(), seconds=90)
        if not self._is_ready():
            logs = [log.read_text(errors="replace")[-2000:] for log in sorted(self._folder.glob("*.log"))]
            raise LabError("\n".join(["kube-apiserver did not start:", *logs]))

    def stop_api_server(self) -> None:
        if self._api_server is not None:
            _kill(self._api_server)
            self._api_server = None

    def request(self, method: str, path: str, body: object = None, manager: str = "lab") -> dict[str, Any]:
        patch = method == "PATCH"
        headers = {
            "Content-Type": "application/merge-patch+json" if patch else "application/json",
            "User-Agent": manager,
        }
        connection = http.client.HTTPSConnection(_LOOPBACK, self._port, timeout=30, context=self._tls)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            raise LabError(f"{method} {path} got no answer: {error}") from error
        finally:
            connection.close()
        if response.status >= 300:
            raise LabError(f"{method} {path} gave {response.status}: {text}")
        return dict(json.loads(text)) if text.startswith("{") else {}

    def _is_ready(self) -> bool:
        try:
            self.request("GET", "/readyz")
            self.request("GET", "/api/v1/namespaces/default")
        except LabError:
            return False
        return True

    def _start_etcd(self) -> str:
        clients, peers = (f"http://{_LOOPBACK}:{self._reserve_port()}" for _ in range(2))
        self._spawn(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        return clients

    def _reserve_port(self) -> int:
        """A bound socket that never listens lets a Go server in, and keeps the kernel from reissuing it."""
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((_LOOPBACK, 0))
        return int(holder.getsockname()[1])

    def _certify(self, name: str, subject: str) -> tuple[Path, Path]:
        """A certificate that is its own authority, and its key."""
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        run(
            *("openssl", "req", "-x509", "-nodes", "-days", "30", "-subj", subject),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", key, "-out", certificate),
            *("-addext", f"subjectAltName=IP:{_LOOPBACK}"),
            *("-addext", "keyUsage=digitalSignature,keyCertSign"),
        )
        return certificate, key

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        argv = [str(kubernetes_programs() / program), *arguments]
        with (self._folder / f"{program}.log").open("ab") as log:
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={})
        self._cleanup.callback(_kill, process)
        return process


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
