"""pyinfra's SSH client, with OpenSSH's options and host keys, shared jump hosts, and bounded waits."""

import contextlib
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

import gevent
import paramiko
from pyinfra.api.exceptions import ConnectError
from pyinfra.connectors.sshuserclient import client as pyinfras

from gpunode.errors import HostError
from gpunode.transport.ssh.agent import AgentAt
from gpunode.transport.ssh.host_keys import HostKeyCheck, Login
from gpunode.transport.ssh.jumps import Hops, Jump, hops_of, parse_hop, way_through
from gpunode.transport.ssh.options import Options, chosen_files, filled_in, options_of, proxy_of
from gpunode.transport.ssh.proxy_command import ProxyCommand

CONNECT_SECONDS = 60
POLL_SECONDS = 1.0
CHECKING = "ssh_strict_host_key_checking"
LEFT_TO_PYINFRA = ("hostname", "user", "port", "forwardagent", "serveraliveinterval")

_jumps: dict[tuple[str, ...], Jump] = {}
_keys: dict[tuple[object, ...], paramiko.PKey | paramiko.SSHException] = {}


class Unset(str):
    """pyinfra's default for `ssh_strict_host_key_checking`, which must not hide what the SSH config says."""


class _Transport(paramiko.Transport):
    def __init__(self, check: HostKeyCheck, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._check = check

    @property
    def preferred_keys(self) -> list[str]:
        return self._check.algorithms(super().preferred_keys)

    def _tune(self) -> None:
        """Nagle's algorithm adds 40 ms to a command, and paramiko wakes an idle link ten times a second."""
        if isinstance(self.sock, socket.socket):
            with contextlib.suppress(OSError):  # It is closed, or is not TCP.
                self.sock.settimeout(POLL_SECONDS)
                self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def start_client(self, event: Any = None, timeout: float | None = None) -> None:
        self._tune()
        self.banner_timeout = self.handshake_timeout = (timeout or CONNECT_SECONDS) + 1
        try:
            super().start_client(event, timeout)
        except paramiko.SSHException:
            if self.remote_version:
                raise
            raise ConnectionError("the connection closed with no SSH greeting") from None
        if not self.initial_kex_done:  # paramiko would go on, and complain of having no session.
            what = "the key exchange did not end" if self.remote_version else "no SSH greeting came"
            raise TimeoutError(f"the port is open, but {what} in {timeout} seconds")


class _LookedUp:
    """Stands for the configuration file, so that pyinfra sees only these options."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def lookup(self, name: str) -> Options:
        return self._options


def config_for(read: Callable[[Any], Any], file: Any = None) -> Any:
    """In the place of pyinfra's `get_ssh_config`, which is `read`."""
    return file if isinstance(file, _LookedUp) else read(file)


class Client(pyinfras.SSHClient):
    def __init__(self, through: Hops = ()) -> None:
        """Of a jump host, `through` are the hops before it."""
        super().__init__()
        self._through = through
        self._proxy: ProxyCommand | None = None
        self._agents_socket: str | None = None

    def connect(self, hostname: str, *arguments: Any, **given: Any) -> None:
        try:
            self._connect(hostname, *arguments, **given)
        except HostError as error:  # With any other exception, pyinfra would give up on every host.
            raise ConnectError(str(error)) from None

    def _connect(
        self,
        hostname: str,
        _pyinfra_ssh_config_file: str | None = None,
        _pyinfra_ssh_strict_host_key_checking: str | None = None,
        _pyinfra_ssh_known_hosts_file: str | None = None,
        **given: Any,
    ) -> None:
        file, checking = _pyinfra_ssh_config_file, _pyinfra_ssh_strict_host_key_checking
        login = Login(hostname, file, given.get("username"), given.get("port"))
        options = options_of(*login)
        seconds = given["timeout"] = options.get("connecttimeout") or given.get("timeout") or CONNECT_SECONDS
        self._policy = check = HostKeyCheck(
            login,
            None if isinstance(checking, Unset) else checking,
            _pyinfra_ssh_known_hosts_file,
            self._through,
        )
        self._agents_socket = options.get("identityagent")
        own = {key: value for key, value in options.items() if key in LEFT_TO_PYINFRA}
        if "pkey" not in given and (identities := chosen_files(options, "identityfile")):
            own |= {"identityfile": identities, "certificatefile": chosen_files(options, "certificatefile")}
            if identities[1:]:  # pyinfra would offer only one.
                given["key_filename"] = identities
        try:
            given["sock"] = self._route(options, file, seconds)
            with gevent.Timeout(
                seconds + CONNECT_SECONDS, TimeoutError(f"the login did not end in {CONNECT_SECONDS} seconds")
            ):
                super().connect(  # type: ignore[no-untyped-call]
                    hostname,
                    _pyinfra_ssh_config_file=_LookedUp(own),
                    transport_factory=partial(_Transport, check),
                    **given,
                )
        except BaseException as error:
            said = self._proxy and self._proxy.last_words()
            self.close()
            if said and isinstance(error, OSError | EOFError):
                raise ConnectionError(f"its ProxyCommand said: {said}") from None
            raise

    def _route(self, options: Options, file: str | None, seconds: float) -> Any:
        """What stands for the socket, if anything."""
        if hops := self._through or hops_of(options):
            if (way := way_through(hops, file)) not in _jumps:
                _jumps[way] = Jump(hops[-1], partial(_log_in, hops, file, seconds))
            return _jumps[way].tunnel(options["hostname"], options["port"], seconds)
        if proxy := proxy_of(options):
            self._proxy = ProxyCommand(filled_in(proxy[1], options))
            return self._proxy.socket
        try:
            options["hostname"].encode("idna")  # Or gevent's resolver prints a traceback.
        except UnicodeError:
            raise HostError(f"{options['hostname']!r} is no host's name or address") from None
        return None

    def set_missing_host_key_policy(self, policy: Any) -> None:
        """pyinfra's is not taken."""

    def _auth(self, *arguments: Any) -> None:
        if self._agents_socket:
            self._agent = AgentAt(self._agents_socket)
        super()._auth(*arguments)  # type: ignore[misc]

    def _key_from_filepath(self, *source: Any) -> paramiko.PKey:
        """Checking an RSA key costs more than the rest of a connection."""
        if source not in _keys:
            try:
                _keys[source] = super()._key_from_filepath(*source)  # type: ignore[misc]
            except paramiko.SSHException as error:
                _keys[source] = error
        if isinstance(key := _keys[source], paramiko.SSHException):
            raise key.with_traceback(None)
        return key

    def close(self) -> None:
        super().close()
        if self._proxy:
            proxy, self._proxy = self._proxy, None
            proxy.close()


def _log_in(hops: Hops, file: str | None, seconds: float) -> Client:
    name, user, port = parse_hop(hops[-1])
    client = Client(hops[:-1])
    login: dict[str, Any] = {key: value for key, value in (("username", user), ("port", port)) if value}
    client.connect(name, file, timeout=seconds, **login)
    return client


def close_jumps() -> None:
    while _jumps:
        _jumps.popitem()[1].close()
