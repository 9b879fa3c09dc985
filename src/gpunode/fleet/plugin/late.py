"""Checks host keys in a run in which pyinfra logged in before gpunode was loaded."""

import os
from weakref import WeakSet

from gevent.lock import Semaphore
from pyinfra.api import Host, State
from pyinfra.api.exceptions import ConnectError
from pyinfra.connectors.ssh import SSHConnector

from gpunode.errors import HostError
from gpunode.fleet.plugin import internals

_cleaned: WeakSet[State] = WeakSet()
# Reading an SSH config resolves a name, which lets other hosts run. They must wait for the clean files.
_cleaning = Semaphore()


def log_in_again(host: Host) -> None:
    """Replace pyinfra's own login, if the host has one, by OpenSSH's. Fail the host if that is refused."""
    with _cleaning:
        if type(host.connector) is not SSHConnector:
            return
        if host.state not in _cleaned:
            # pyinfra has appended each key that it did not know. A false one would vouch for itself.
            for file, line in filter(None, map(internals.key_written_by_paramiko, host.state.inventory)):
                _remove_last(file, line)
            _cleaned.add(host.state)
        internals.switch_to_openssh(host)
    try:
        host.connector.connect()
    except ConnectError as error:
        host.connected = False
        host.state.active_hosts.discard(host)
        host.state.failed_hosts.add(host)
        raise HostError(str(error)) from None


def _remove_last(file: str, line: bytes) -> None:
    """Remove the last copy of a line. It writes in place, so a kill cannot leave the file empty."""
    if os.path.isfile(file) and os.access(file, os.W_OK):
        with open(file, "r+b") as known:
            before, _, after = known.read().rpartition(line)
            known.seek(len(before))
            known.write(after)
            known.truncate()
