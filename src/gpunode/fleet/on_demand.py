"""A connection that is open only while it is used."""

import contextlib
from collections.abc import Iterator

from gevent.event import Event
from gevent.lock import Semaphore
from pyinfra.api import Host
from pyinfra.api.exceptions import PyinfraError
from pyinfra.connectors.ssh import SSHConnector

from gpunode.errors import HostError
from gpunode.fleet.connect import Connection


class Logins:
    """Those under way in a run. A prompt stops every greenlet, and they would time out meanwhile."""

    def __init__(self) -> None:
        self._gate = Semaphore()
        self._ends: set[Event] = set()

    @contextlib.contextmanager
    def one(self) -> Iterator[None]:
        with self._gate:
            self._ends.add(end := Event())
        try:
            yield
        finally:
            self._ends.remove(end)
            end.set()

    @contextlib.contextmanager
    def none(self) -> Iterator[None]:
        with self._gate:
            for end in list(self._ends):
                end.wait()
            yield


class OnDemand(Connection):
    def __init__(self, host: Host, stays_open: bool, logins: Logins) -> None:
        super().__init__(host)
        self._logins = logins
        is_ssh = isinstance(host.connector, SSHConnector)
        # To another connector, disconnecting may be the end: Docker's commits its image.
        self._users = int(stays_open or not is_ssh)
        self._lock = Semaphore()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Once opened, it is not closed within this."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self.close()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self.kept():
            with self._lock:
                if not self.is_open:
                    self._open()
            yield

    def _open(self) -> None:
        try:
            with self._logins.one():
                self.host.connect(show_errors=False, raise_exceptions=True)
        except (PyinfraError, ValueError) as error:  # As for a name or a port that cannot be one.
            raise HostError(f"unreachable: {error}".replace("[Errno None] ", "")) from None

    def prompting(self) -> contextlib.AbstractContextManager[None]:
        return self._logins.none()

    @property
    def is_open(self) -> bool:
        return bool(self.host.connected)

    def close(self) -> None:
        if self.host.connected:
            self.host.disconnect()
        if isinstance(connector := self.host.connector, SSHConnector) and (client := connector.client):
            connector.client = None
            client.close()  # pyinfra leaves it open.
