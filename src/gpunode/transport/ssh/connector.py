"""`@openssh/HOST`: a pyinfra connector that runs the system's `ssh`."""

import contextlib
import random
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

from pyinfra import logger
from pyinfra.api import Host, State, StringCommand
from pyinfra.api.exceptions import ConnectError
from pyinfra.api.output import echo
from pyinfra.api.util import get_file_io
from pyinfra.connectors.base import BaseConnector
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.util import CommandOutput, OutputLine, run_local_process

from gpunode.errors import HostError
from gpunode.transport.capture import CommandCapture
from gpunode.transport.process import CHUNK_BYTES, Process
from gpunode.transport.shell import Arguments, Shell
from gpunode.transport.ssh.destination import destination_of
from gpunode.transport.ssh.login import SSH_FAILED, Login

CHANGES_USER = ("_sudo", "_su_user", "_doas", "_dzdo")


class OpenSSHConnector(BaseConnector):
    """Connects to hosts with the system's `ssh`, and so with all of your OpenSSH set-up.

    It takes the same `ssh_*` data as pyinfra's `@ssh`.

    .. code:: shell

        pyinfra @openssh/gpu-01.example.com deploys/gpu_node.py
    """

    handles_execution = True
    data_cls, data_meta = SSHConnector.data_cls, SSHConnector.data_meta

    def __init__(self, state: State, host: Host) -> None:
        super().__init__(state, host)
        self.shell = Shell(host, self._start)
        self._name = self.data["ssh_hostname"] or host.name
        self._login: Login | None = None

    @staticmethod
    def make_names_data(name: str) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
        if not name:
            raise ConnectError("@openssh needs a host, as in @openssh/gpu-01")
        yield f"@openssh/{name}", {"ssh_hostname": name}, []

    def connect(self) -> None:
        for retries_left in range(self.data["ssh_connect_retries"], -1, -1):
            try:
                with self._logged_in():
                    return
            except OSError as error:
                if not retries_left or "Permission denied" in str(error):
                    raise ConnectError(str(error)) from None
            delays = self.data["ssh_connect_retry_min_delay"], self.data["ssh_connect_retry_max_delay"]
            time.sleep(random.uniform(*delays))

    def disconnect(self) -> None:
        if self._login:
            self._login.close()

    def has_lost_connection(self, capture: CommandCapture) -> bool:
        """Return whether a command ended because its connection did."""
        return capture.status == SSH_FAILED and not (self._login and self._login.is_alive())

    def reconnect(self) -> None:
        """Log in afresh, in place of a connection that may be dead."""
        if self._login:
            self._login.close(for_good=True)
        self.connect()

    @contextlib.contextmanager
    def _logged_in(self) -> Iterator[list[str]]:
        """Yield the ssh command. A failure is an `OSError`, with which pyinfra fails only this host."""
        with contextlib.ExitStack() as using:
            try:
                self._login = self._login or Login(destination_of(self.host, self._name, self.data))
                ssh = using.enter_context(self._login.in_use())
            except HostError as error:
                raise ConnectionError(str(error)) from None
            yield ssh

    @contextlib.contextmanager
    def _start(self, command: str, pty: bool) -> Iterator[Process]:
        with self._logged_in() as ssh:
            arguments = [*ssh, "-tt" if pty else "-T", "--", self._name, command]
            with contextlib.closing(Process(arguments)) as process:
                yield process

    def run_shell_command(
        self, command: StringCommand, print_output: bool = False, print_input: bool = False, **arguments: Any
    ) -> tuple[bool, CommandOutput]:
        given = arguments.get("_stdin") or []
        lines = given.readlines() if hasattr(given, "readlines") else given
        stdin = [lines] if isinstance(lines, str) else lines
        lines = [(line if line.endswith("\n") else f"{line}\n").encode() for line in stdin]
        return self._run(command, arguments, lines, print_input, print_output)

    def _run(
        self,
        command: StringCommand | str,
        arguments: Arguments,
        stdin: Iterable[bytes],
        print_input: bool,
        print_output: bool,
        download: IO[bytes] | None = None,
    ) -> tuple[bool, CommandOutput]:
        lines: list[OutputLine] = []

        def take(stream: str, line: bytes) -> None:
            lines.append(OutputLine(stream, line.decode(errors="replace")))
            if print_output:
                echo(f"{self.host.print_prefix}{lines[-1].line}", err=True)

        def complain(text: str) -> None:
            for line in text.encode().splitlines():
                take("stderr", line)

        new_capture, seconds = partial(_LineCapture, take, download), arguments.get("_timeout")
        try:
            capture = self.shell.run(
                StringCommand(command), arguments, stdin, seconds, new_capture, print_input
            )
        except HostError as error:
            complain(str(error))
            return False, CommandOutput(lines)
        for stream, unfinished in capture.streams.items():
            if unfinished:
                take(stream, bytes(unfinished))
        if not capture.has_started:
            complain(capture.failure())
        elif self.has_lost_connection(capture):
            complain("The connection closed.")
        is_success = capture.status in (arguments.get("_success_exit_codes") or [0])
        return capture.has_started and is_success, CommandOutput(lines)

    def put_file(
        self,
        filename_or_io: Any,
        remote_filename: str,
        remote_temp_filename: str | None = None,
        print_output: bool = False,
        print_input: bool = False,
        **arguments: Any,
    ) -> bool:
        with get_file_io(filename_or_io) as file:
            upload, target = _Upload(file), shlex.quote(remote_filename)
            command = f"cat >{target}"
            if any(map(arguments.get, CHANGES_USER)):
                # As with `@ssh`, a connection that breaks does not leave half of one of root's files.
                staged = shlex.quote(
                    f"{remote_temp_filename or self.host.get_temp_filename(remote_filename)}"
                )
                size = sum(map(len, upload))
                command = (
                    f"trap {shlex.quote(f'rm -f {staged}')} EXIT && rm -f {staged} && "
                    f"(umask 077; set -C; cat >{staged}) && wc -c <{staged} | grep -qw {size} && "
                    f"{{ test -e {target} || touch {target}; }} && cp {staged} {target}"
                )
            return self._transfer(command, arguments, upload, print_input, None)

    def get_file(
        self,
        remote_filename: str,
        filename_or_io: Any,
        remote_temp_filename: str | None = None,
        print_output: bool = False,
        print_input: bool = False,
        **arguments: Any,
    ) -> bool:
        with tempfile.TemporaryFile() as download:  # So that a failure leaves the local file as it was.
            if not self._transfer(
                f"cat <{shlex.quote(remote_filename)}", arguments, (), print_input, download
            ):
                return False
            download.seek(0)
            with get_file_io(filename_or_io, "wb") as file:
                shutil.copyfileobj(download, file)
        return True

    def _transfer(
        self, command: str, arguments: Arguments, stdin: Iterable[bytes], echoes: bool, into: IO[bytes] | None
    ) -> bool:
        plain = {"_shell_executable": "sh", "_get_pty": False, "_success_exit_codes": None}
        is_done, output = self._run(command, {**arguments, **plain}, stdin, echoes, False, into)
        if not is_done:
            logger.error(f"{self.host.print_prefix}The file was not transferred: {output.stderr}")
        return is_done

    def check_can_rsync(self) -> None:
        if not shutil.which("rsync"):
            raise NotImplementedError("rsync is not installed on this machine.")

    def rsync(
        self,
        src: str,
        dest: str,
        flags: Iterable[str],
        print_output: bool = False,
        print_input: bool = False,
        **arguments: Any,
    ) -> bool:
        as_user = ["-u", user] if (user := arguments.get("_sudo_user")) else []
        remote = shlex.join(["sudo", *as_user, "rsync"]) if arguments.get("_sudo") else "rsync"
        with self._logged_in() as ssh:
            options = shlex.join(["--rsh", shlex.join([*ssh, "-T"]), "--rsync-path", remote])
            # As with `@ssh`, the shell expands the source, the destination and the flags.
            command = f"rsync {' '.join(flags)} {options} {src} {shlex.quote(self._name)}:{dest}"
            if print_input:
                echo(f"{self.host.print_prefix}>>> {command}", err=True)
            status, output = run_local_process(command, None, None, print_output, self.host.print_prefix)
        if status:
            raise OSError(output.stderr)
        return True


class _Upload:
    """A file's chunks, from its start each time, since sudo may turn the first attempt away."""

    def __init__(self, file: IO[Any]) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        while chunk := self._file.read(CHUNK_BYTES):
            yield chunk.encode() if isinstance(chunk, str) else chunk


class _LineCapture(CommandCapture):
    """Hands on each line as it ends. With `download`, stdout goes into that file instead."""

    def __init__(self, take: Callable[[str, bytes], None], download: IO[bytes] | None) -> None:
        super().__init__()
        self._take, self._download = take, download

    def add(self, stream: str, chunk: bytes) -> None:
        if self._download and stream == "stdout":
            self._download.write(chunk)
            return
        self.streams[stream] += chunk
        if b"\n" in chunk:
            *lines, self.streams[stream] = self.streams[stream].split(b"\n")
            for line in lines:
                self._take(stream, bytes(line))
