"""Checks host keys in a run in which pyinfra logged in before gpunode was loaded."""

import os
from collections import defaultdict
from typing import Any
from weakref import WeakSet

from gevent.lock import Semaphore
from paramiko import SSHClient
from pyinfra.api import Host, State
from pyinfra.api.exceptions import ConnectError
from pyinfra.connectors.sshuserclient.client import AcceptNewPolicy, get_ssh_config

from gpunode.errors import HostError
from gpunode.transport.ssh.client import CHECKING, Client, Unset

_cleaned: WeakSet[State] = WeakSet()
# Reading an SSH config resolves a name, which lets other hosts run. They must wait for the clean files.
_cleaning = Semaphore()


def check_key(host: Host) -> None:
    """Logs in again with our client, unless that made this connection. A host that it refuses is failed."""
    with _cleaning:
        if not host.connected or not (stock := _stock_client(host)):
            return
        if host.state not in _cleaned:
            _take_back_new_keys(host.state)
            _cleaned.add(host.state)
    if host.data.get(CHECKING) is None:
        host.connector.data[CHECKING] = Unset(host.connector.data[CHECKING])
    host.connector.disconnect()
    stock.close()
    try:
        host.connector.connect()
    except ConnectError as error:
        host.connected = False
        host.state.active_hosts.discard(host)
        host.state.failed_hosts.add(host)
        raise HostError(str(error)) from None


def _stock_client(host: Host) -> Any:
    client = getattr(host.connector, "client", None)
    return client if isinstance(client, SSHClient) and not isinstance(client, Client) else None


def _name_to_pyinfra(host: Host, port: int) -> str:
    name = host.connector.data["ssh_hostname"] or host.name
    config = get_ssh_config(host.connector.data["ssh_config_file"])
    address = config.lookup(name)["hostname"] if config else name
    return str(address) if port == 22 else f"[{address}]:{port}"


def _take_back_new_keys(state: State) -> None:
    """pyinfra has appended each key that it did not know. Left there, a false one would vouch for itself."""
    appended: dict[str, list[bytes]] = defaultdict(list)
    for host in state.inventory:
        client = _stock_client(host)
        if not client or not isinstance(client._policy, AcceptNewPolicy):
            continue
        # A login that failed after the key exchange has left its key too.
        if key := getattr(client.get_transport(), "host_key", None):
            name = _name_to_pyinfra(host, client._ssh_config["port"])
            if client.get_host_keys().lookup(name) is None:
                appended[client._host_keys_filename].append(
                    f"{name} {key.get_name()} {key.get_base64()}\n".encode()
                )
    for file, lines in appended.items():
        if os.path.isfile(file) and os.access(file, os.W_OK):
            _remove_last(file, lines)


def _remove_last(file: str, lines: list[bytes]) -> None:
    """Removes the last copy of each line. It writes in place, so a kill cannot leave the file empty."""
    with open(file, "r+b") as known:
        text = known.read()
        for line in lines:
            before, _, after = text.rpartition(line)
            text = before + after
        known.seek(0)
        known.write(text)
        known.truncate()
