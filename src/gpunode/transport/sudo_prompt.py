"""Runs a command over SSH, and sends the password only once sudo has asked for it.

The login's shell reads its start-up files first, and those may hand the input to any program.
"""

import contextlib

from gevent.pool import Group
from paramiko import SSHClient

from gpunode.transport.output import Output


def run_answering_sudo(client: SSHClient, command: str, password: str, stdin: str, output: Output) -> None:
    """`stdin` follows once the command has started, since sudo would try each of its lines as a password."""
    to_host, *from_host = client.exec_command(command)
    readers = Group()
    try:
        for name, stream in zip(output.streams, from_host, strict=True):
            readers.spawn(output.read, name, stream).link(lambda _: output.has_grown.set())
        has_answered = False
        while not output.has_started and output.times_asked < 2 and not all(one.dead for one in readers):
            if output.times_asked and not has_answered:
                to_host.channel.sendall(f"{password}\n".encode())
                has_answered = True
                continue
            output.has_grown.clear()
            output.has_grown.wait()
        if output.has_started:
            to_host.channel.sendall(stdin.encode())
        to_host.close()
        readers.join()
    finally:
        readers.kill()
        with contextlib.suppress(OSError, EOFError):  # The connection may be gone.
            to_host.channel.close()
