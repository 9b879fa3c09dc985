"""One login to each jump host. pyinfra makes one for each host behind it, and sshd refuses such a crowd."""

import re
import time
from collections.abc import Callable

from gevent.lock import Semaphore
from paramiko import Channel, SSHClient, SSHException

from gpunode.errors import HostError
from gpunode.transport.ssh.options import Options, options_of, proxy_of

Hops = tuple[str, ...]

KEEPALIVE_SECONDS = 15
# So that the hosts behind a dead one do not each wait for it, nor each add a failed login.
FAILURE_LASTS_SECONDS = 10
_HOP = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?")


def parse_hop(hop: str) -> tuple[str, str | None, int | None]:
    """Its name, user and port."""
    if not (found := _HOP.fullmatch(hop)):
        raise HostError(f"ProxyJump takes [user@]host[:port], and not {hop!r}")
    return found[2] or found[3], found[1], int(found[4]) if found[4] else None


def hops_of(options: Options) -> Hops:
    kind, hops = proxy_of(options) or ("", "")
    hops = re.sub(r"\[([\d.]+)\]", r"\1", hops)  # `ssh -G` puts an IPv4 address in brackets too.
    return tuple(hop.strip() for hop in hops.split(",")) if kind == "proxyjump" else ()


def way_through(hops: Hops, file: str | None, served: Hops = ()) -> tuple[str, ...]:
    """Equal where a login can be shared, whatever the file: an Ansible inventory gives each host one."""
    if hops[-1] in served:
        raise HostError(f"the jump host {hops[-1]} is behind itself; give it `ProxyJump none`")
    name, user, port = parse_hop(hops[-1])
    options = options_of(name, file, user, port)
    before = hops[:-1] or hops_of(options)
    return *(way_through(before, file, (*served, hops[-1])) if before else ()), repr(options)


class Jump:
    def __init__(self, name: str, log_in: Callable[[], SSHClient]) -> None:
        self._name, self._log_in = name, log_in
        self._lock = Semaphore()
        self._client: SSHClient | None = None
        self._failure, self._failed_at = "", 0.0

    def tunnel(self, address: str, port: int, seconds: float) -> Channel:
        was_connected = self._is_connected()
        transport = self._connected().get_transport()
        assert transport
        try:
            return transport.open_channel("direct-tcpip", (address, port), ("127.0.0.1", 0), timeout=seconds)
        except (SSHException, OSError, EOFError) as error:
            if was_connected and not transport.is_active():  # It ended while it was idle.
                return self.tunnel(address, port, seconds)
            why = getattr(error, "text", error)
            raise ConnectionError(
                f"the jump host {self._name} cannot reach {address}:{port}: {why}"
            ) from None

    def _is_connected(self) -> bool:
        transport = self._client and self._client.get_transport()
        return bool(transport and transport.is_active())

    def _connected(self) -> SSHClient:
        with self._lock:
            if self._client and self._is_connected():
                return self._client
            self.close()
            if not self._failure or time.monotonic() > self._failed_at + FAILURE_LASTS_SECONDS:
                try:
                    self._client = client = self._log_in()
                except (SSHException, OSError, EOFError) as error:
                    self._failure, self._failed_at = str(error) or "the connection closed", time.monotonic()
                else:
                    self._failure = ""
                    if transport := client.get_transport():
                        transport.set_keepalive(KEEPALIVE_SECONDS)
                    return client
            raise ConnectionError(f"the jump host {self._name}: {self._failure}")

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None
