"""The commands and file transfers of a pyinfra connector, on top of a `Shell`."""

import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

from pyinfra import logger
from pyinfra.api import StringCommand
from pyinfra.api.output import echo
from pyinfra.api.util import get_file_io
from pyinfra.connectors.base import BaseConnector
from pyinfra.connectors.util import CommandOutput, OutputLine

from gpunode.errors import HostError
from gpunode.transport.capture import CommandCapture
from gpunode.transport.process import CHUNK_BYTES
from gpunode.transport.shell import Arguments, Shell

CHANGES_USER = ("_sudo", "_su_user", "_doas", "_dzdo")


class ShellConnector(BaseConnector):
    """What `@openssh/` and `@kubernetes/` share. Each sets `shell`."""

    handles_execution = True
    shell: Shell

    def has_lost_connection(self, capture: CommandCapture) -> bool:
        """Return whether a command ended because its connection did."""
        return False

    def reconnect(self) -> None:
        """Log in afresh, in place of a connection that may be dead."""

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
