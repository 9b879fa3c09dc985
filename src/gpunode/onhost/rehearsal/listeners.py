"""The addresses that a process listens on."""

import re
import socket
import struct
from typing import List, Tuple

from ..system.processes import open_files, read_proc, unix_listeners
from ..system.tree import Tree
from .sandbox import OWN_ADDRESS

TCP_LISTEN = "0A"

Address = Tuple[str, int]  # A host and a port, or a socket's path and 0.


def of(pid: int) -> List[Address]:
    held = open_files(pid)
    found = []
    for table in ("net/tcp", "net/tcp6"):
        for row in map(str.split, read_proc(pid, table).splitlines()[1:]):
            if row[3] == TCP_LISTEN and f"socket:[{row[9]}]" in held:
                host, _, port = row[1].partition(":")
                found.append((_host(host), int(port, 16)))
    return found + [(path, 0) for path in unix_listeners(pid, held)]


def _host(digits: str) -> str:
    """Decode an address from /proc, where it is printed as 32-bit words in the machine's byte order."""
    raw = b"".join(struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
    return socket.inet_ntop(socket.AF_INET if len(raw) == 4 else socket.AF_INET6, raw)


def first_ephemeral_port() -> int:
    """Return the lowest port that the kernel gives to a listener that names none."""
    return int((Tree().text_or_empty("/proc/sys/net/ipv4/ip_local_port_range") or "32768").split()[0])


def blocker(wanted: List[Address], settings: str, pid: int) -> str:
    """Return why that process, once restarted, could not listen on the `wanted` addresses, or "".

    A rehearsal's copy has a network of its own, so it cannot notice a taken port or a lost address.
    A port that the `settings` do not name may be ephemeral. Then only its address counts.
    """
    held = [port for _, port in of(pid)]
    for host, port in (address for address in wanted if address[1] and address[0] != OWN_ADDRESS):
        is_fixed = port < first_ephemeral_port() or re.search(rf"\b{port}\b", settings)
        error = _bind_error(host, port if is_fixed and port not in held else 0)
        if error:
            return f"it could not listen on port {port}: {error}"
    return ""


def _bind_error(host: str, port: int) -> str:
    """Return why nothing could listen there now, or "". This binds the address, but never listens."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host.encode(), port))  # As bytes, it needs no codec.
    except OSError as error:
        return str(error.strerror)
    return ""
