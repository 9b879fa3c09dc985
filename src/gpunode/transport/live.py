"""The transport to a live host, through its pyinfra connector: one command for each request."""

import contextlib
import logging
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

from pyinfra.api import Host, StringCommand
from pyinfra.api.exceptions import PyinfraError
from pyinfra.connectors.local import LocalConnector

from gpunode.errors import HostError, SettingsError
from gpunode.formats import process_mark
from gpunode.onhost.main import REPLY_MARK
from gpunode.onhost.protocol import Reply, Request
from gpunode.transport import documents, payload
from gpunode.transport.base import READ_SECONDS, Transport
from gpunode.transport.capture import CommandCapture
from gpunode.transport.connector import ShellConnector
from gpunode.transport.kubernetes.connector import KubernetesConnector
from gpunode.transport.process import Process
from gpunode.transport.script import PREAMBLE, Result
from gpunode.transport.shell import Arguments, Shell

log = logging.getLogger(__name__)

APPLY_SECONDS = 1800
SCRIPT_MARK, STATUS_MARK = "gpunode-script", "gpunode-status"
# A sudo that wanted no password after all leaves it in front of the script, where no shell may run it.
RUN_SCRIPT = f"sed 1,/^{SCRIPT_MARK}/d | sh"


def read_seconds(given: object) -> int:
    """Return the deadline of a read, from pyinfra's `_timeout`. A change has its own, `APPLY_SECONDS`."""
    if given is not None and (type(given) is not int or given < 1):
        raise SettingsError(f"_timeout must be a whole number of seconds, and not {given!r}")
    return given or READ_SECONDS


class LiveTransport(Transport):
    """Sends `onhost` and each request on stdin. `arguments` are pyinfra's, such as `_sudo`."""

    def __init__(self, host: Host, arguments: Arguments) -> None:
        self._host, self._shell = host, _shell_of(host)
        shell = arguments.get("_shell_executable") or "sh"
        self._arguments = {**arguments, "_shell_executable": shell, "_get_pty": False}
        self.is_awaited = self._shell.is_awaited
        self._pod = host.connector.pod if isinstance(host.connector, KubernetesConnector) else None
        self.node = self._pod.node if self._pod else ""
        self._read_seconds = read_seconds(arguments.get("_timeout"))

    def default_runtime_error(self) -> str:
        return self._pod.default_runtime_error if self._pod else ""

    def request(self, request: Request) -> Reply:
        reply = self._send(request)
        if self._pod and reply.get("applied"):  # The change may have cured it, and test containers tell.
            self._pod.default_runtime_error = ""
        token = str(reply.get("reserved_by"))
        if "plan" not in request and process_mark.has_died(token.partition("@")[0]):
            self.lock_tokens += (token,)  # That run was killed during its reboot, and this one goes on.
            return self._send(request)
        return reply

    def _send(self, request: Request) -> Reply:
        changes_host = "plan" in request or "placing" in request
        seconds = APPLY_SECONDS if changes_host else self._read_seconds
        stdin, began = payload.stdin({**request, "lock_tokens": list(self.lock_tokens)}), time.monotonic()
        capture = self._run(payload.command(), stdin, seconds)
        if not changes_host and self._is_cut_off(capture):
            self.reconnect()  # A host may wait long for its wave, and a reboot or a firewall ends the wait.
            capture = self._run(payload.command(), stdin, seconds)
        log.debug("%s: %s took %.2f s", self._host.name, ", ".join(request), time.monotonic() - began)
        _, mark, rest = (b"\n" + capture.streams["stdout"]).rpartition(f"\n{REPLY_MARK}".encode())
        if not mark:
            raise HostError(self._failure(capture))
        try:
            return cast(Reply, documents.decode(rest.partition(b"\n")[0]))
        except ValueError as error:
            raise HostError(f"the host's answer was cut short or cannot be used: {error}") from None

    def run_script(self, script: str, seconds: int | None = READ_SECONDS) -> Result:
        # The braces keep a script that arrives in part from running at all.
        body = f"{{ (\n{PREAMBLE}{script}\n) </dev/null 2>&1; printf '\\n{STATUS_MARK} %s\\n' $?; }}"
        capture = self._run(RUN_SCRIPT, f"\n{SCRIPT_MARK}\n{body}\n", seconds)
        printed = capture.streams["stdout"].decode(errors="replace")
        if not (whole := re.match(rf"(?s)(.*)\n{STATUS_MARK} (\d{{1,3}})\n", printed)):
            raise HostError(self._failure(capture))
        return Result(int(whole[2]), whole[1])

    def reconnect(self) -> None:
        with _as_host_error():
            if isinstance(self._host.connector, ShellConnector):
                self._host.connector.reconnect()

    def has_any_of(self, paths: Sequence[str]) -> bool:
        """Return whether any of the paths exists, or that cannot be told. It does not ask for root."""
        command = " || ".join(f"test -e {shlex.quote(path)}" for path in paths) + " || echo none"
        with contextlib.suppress(HostError), _as_host_error():
            capture = self._shell.run(StringCommand(command), {}, seconds=READ_SECONDS)
            return b"none" not in capture.streams["stdout"].split()
        return True

    def _is_cut_off(self, capture: CommandCapture) -> bool:
        connector = self._host.connector
        return isinstance(connector, ShellConnector) and connector.has_lost_connection(capture)

    def _failure(self, capture: CommandCapture) -> str:
        if self._is_cut_off(capture):
            return f"the command could not be run: {capture.stderr_tail() or 'the connection closed'}"
        return capture.failure()

    def _run(self, command: str, stdin: str, seconds: int | None) -> CommandCapture:
        with _as_host_error():
            capture = self._shell.run(
                StringCommand(command),
                self._arguments,
                [stdin.encode()],
                seconds,
                partial(CommandCapture, documents.MAX_DOCUMENT_BYTES),
                echoes=self._host.state.print_input,
            )
        if capture.is_too_large:
            raise HostError(f"the host's answer is {documents.TOO_LARGE}")
        return capture


def _start_locally(command: str, pty: bool) -> contextlib.AbstractContextManager[Process]:
    # sudo remembers a password by terminal.
    return contextlib.closing(Process(["/bin/sh", "-c", command], terminal="shared"))


def _shell_of(host: Host) -> Shell:
    """Return the host's one shell, which remembers what sudo has said to a password."""
    if isinstance(host.connector, ShellConnector):
        return host.connector.shell
    start = _start_locally if isinstance(host.connector, LocalConnector) else None
    shell: Shell = host.connector_data.setdefault("gpunode_shell", Shell(host, start))
    return shell


@contextlib.contextmanager
def _as_host_error() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise HostError(str(error)) from None
    except (OSError, PyinfraError) as error:
        raise HostError(f"the command could not be run: {error}") from None
