"""Runs commands on a pyinfra host, as the user that `_sudo` and pyinfra's other arguments ask for.

A password goes to sudo or su on stdin, and only once it is asked for. pyinfra would put it on the command
line, where `ps` shows it, and a login's start-up files may hand unasked input to any program.
"""

import base64
import contextlib
import logging
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from gevent.event import Event
from gevent.pool import Group
from gevent.util import wrap_errors
from pyinfra.api import Host, QuoteString, StringCommand
from pyinfra.api.output import echo
from pyinfra.connectors.util import make_unix_command

from gpunode.errors import HostError
from gpunode.transport.capture import STARTED, SUDO_PROMPT, CommandCapture
from gpunode.transport.deadline import ComplaintAfter, deadline
from gpunode.transport.process import Process
from gpunode.transport.prompt import ask_secret

log = logging.getLogger(__name__)

Arguments = Mapping[str, Any]
Starter = Callable[[str, bool], AbstractContextManager[Process]]  # Takes a command, and whether it has a pty.

START_SECONDS = 60  # For the login's shell and sudo.
# pyinfra wraps a command in doas, then sudo, then su and the shell. We write the sudo ourselves.
OUTSIDE_SUDO = ("_doas", "_doas_user", "_dzdo", "_dzdo_user")
SU = ("_su_user", "_use_su_login", "_su_shell", "_preserve_su_env")
SUDO_FLAGS = {"_use_sudo_login": "-i", "_preserve_sudo_env": "-E"}
WANTS_PASSWORD = re.compile(r"(?m)^sudo(-rs)?: (a password|interactive authentication) is required")
SUDO_SPOKE = re.compile(r"\bsudo(-rs)?:")
# For a command that may hold a secret, which `ps` would show among the arguments of ssh.
RUN_FIRST_LINE = """sh -c 'IFS= read -r line && eval "$(printf %b "$line")"'"""
PROMPTED = "prompted_sudo_password"  # pyinfra's key in `connector_data`, so that one prompt serves it too.


class Shell:
    """One host's shell. `start` gives a process whose input and output can be interleaved."""

    # A test, in a command's own shell, of whether the controller still waits for the command.
    is_awaited = "echo"

    def __init__(self, host: Host, start: Starter | None) -> None:
        self._host, self._start = host, start
        self._accepted: dict[tuple[object, str], str] = {}  # By sudo's user and the password that was set.
        self._refused: dict[str, str] = {}  # What sudo said to each wrong password.
        self._joins_streams = False

    def run(
        self,
        command: StringCommand,
        arguments: Arguments,
        stdin: Iterable[bytes] = (),
        seconds: int | None = None,
        new_capture: Callable[[], CommandCapture] = CommandCapture,
        echoes: bool = False,
    ) -> CommandCapture:
        """Run a command, and return its output. Raise `TimeoutError` after `seconds`.

        It runs at most once: only a command that sudo did not let start is tried again, with a password.
        """

        def attempt(password: str) -> CommandCapture:
            return self._run(command, arguments, password, stdin, seconds, new_capture(), echoes)

        if not arguments.get("_sudo"):
            return attempt("")
        user, known = arguments.get("_sudo_user"), self._known_password(arguments)
        if (user, known) in self._accepted or not known:
            capture = attempt(self._accepted.get((user, known), ""))
            if capture.has_started or not WANTS_PASSWORD.search(capture.preamble_text()):
                return capture
        password = self._authenticate_sudo(arguments, seconds)
        self._accepted[user, self._known_password(arguments)] = password  # It may have just been typed.
        return attempt(password)

    def _known_password(self, arguments: Arguments) -> str:
        return str(arguments.get("_sudo_password") or self._host.connector_data.get(PROMPTED) or "")

    def _authenticate_sudo(self, arguments: Arguments, seconds: int | None) -> str:
        """Return the password that sudo accepts, which is empty if it wants none."""
        arguments = {key: value for key, value in arguments.items() if key != "_shell_executable"}

        def try_with(password: str) -> CommandCapture:
            return self._run(StringCommand("true"), arguments, password, (), seconds, CommandCapture())

        known, capture = self._known_password(arguments), try_with("")
        if not (capture.has_started or capture.stderr_tail() or self._joins_streams):
            self._joins_streams = True  # A start-up file may have thrown stderr away, with sudo's prompt.
            capture = try_with("")
        if capture.has_started:
            return ""
        said = capture.preamble_text()
        # sudo may speak another language, but then it is only given a password that was set.
        if not (WANTS_PASSWORD.search(said) or (known and SUDO_SPOKE.search(said))):
            raise HostError(capture.failure())
        # Three failures lock an account on many hosts, so a run makes one.
        if earlier := self._refused.get(known):
            raise HostError(earlier)
        password = known or self._prompt()
        if re.search(r"[\0\r\n\ud800-\udfff]", password):
            raise HostError("the sudo password contains a line break, a NUL or a byte that is not UTF-8")
        if not (capture := try_with(password)).has_started:
            if not capture.sudo_prompts:  # As for a `_sudo_user` that does not exist yet.
                raise HostError(capture.failure())
            self._refused[known] = f"sudo refused to run with the given password:\n{capture.stderr_tail()}"
            raise HostError(self._refused[known])
        if not known:
            self._host.connector_data[PROMPTED] = password
        return password

    def _prompt(self) -> str:
        try:
            return ask_secret(f"{self._host.print_prefix}sudo password: ")
        except EOFError:
            raise HostError(
                "sudo needs a password, and there is no terminal to ask for it; set _sudo_password"
            ) from None

    def _run(
        self,
        command: StringCommand,
        arguments: Arguments,
        password: str,
        stdin: Iterable[bytes],
        seconds: int | None,
        capture: CommandCapture,
        echoes: bool = False,
    ) -> CommandCapture:
        su_password = str(arguments.get("_su_password") or "") if arguments.get("_su_user") else ""
        capture.secrets = [secret for secret in (password, su_password) if secret]
        # With no shell there is nothing to print the mark, and only a password has to wait for that.
        shell = arguments.get("_shell_executable", "sh") or ("sh" if capture.secrets else None)
        capture.has_started = shell is None
        whole = _wrapped(command, arguments, shell, bool(password))
        if self._joins_streams:  # Through sh, since tcsh has no such redirection.
            whole = StringCommand("sh", "-c", QuoteString(StringCommand(whole, "2>&1")))
        if echoes:
            echo(f"{self._host.print_prefix}>>> {whole}", err=True)

        def complaint_after(waited: int) -> str | None:
            is_stuck = waited == START_SECONDS and self._start is not None and not capture.has_started
            return capture.silence(waited) if waited == seconds or is_stuck else None

        self._exchange(whole, arguments, (password, su_password), stdin, capture, complaint_after)
        log.debug("%s: the command exited with %s", self._host.name, capture.status)
        return capture

    def _exchange(
        self,
        command: StringCommand,
        arguments: Arguments,
        passwords: tuple[str, str],
        stdin: Iterable[bytes],
        capture: CommandCapture,
        complaint_after: ComplaintAfter,
    ) -> None:
        """Send a wrapped command with its input, and fill `capture`. `passwords` are sudo's and su's."""
        if self._start:
            pty = bool(arguments.get("_get_pty"))
            # A terminal would echo the line, and cut it short.
            text, first_line = (command.get_raw_value(), b"") if pty else hiding_secrets(command, arguments)
            with self._start(text, pty) as process, deadline(complaint_after):
                process.write(first_line)
                _converse(process, capture, *passwords, stdin)
        elif passwords[1]:
            raise HostError(
                "with _su_password, this connector passes no input to a command; use sudo instead"
            )
        else:
            with deadline(complaint_after):
                _run_by_connector(self._host, command, capture, passwords[0], stdin)


def hiding_secrets(command: StringCommand, arguments: Arguments) -> tuple[str, bytes]:
    """Return a command's text and the start of its input. One that may hold a secret goes in the input."""
    text = command.get_raw_value()
    if not arguments.get("_env") and text == command.get_masked_value():
        return text, b""
    return RUN_FIRST_LINE, os.fsencode(text.replace("\\", "\\\\").replace("\n", "\\n") + "\n")


def _wrapped(command: StringCommand, arguments: Arguments, shell: str | None, asks: bool) -> StringCommand:
    """Return the command inside its shell, su, sudo and doas. With `asks`, sudo asks for a password."""

    def given(*keys: str) -> dict[str, Any]:
        return {key: arguments[key] for key in keys if arguments.get(key) is not None}

    # The mark is printed by sh, since the user's "shell" may be any interpreter.
    command = make_unix_command(
        command, _shell_executable=None if shell == "sh" else shell, **given("_env", "_chdir")
    )
    if shell:
        command = StringCommand(f"echo {STARTED};", command)
    command = make_unix_command(command, _shell_executable=shell and "sh", **given(*SU))
    if arguments.get("_sudo"):
        sudo = ["sudo", "-H", *(["-S", "-k", "-p", SUDO_PROMPT] if asks else ["-n"])]
        sudo += [flag for key, flag in SUDO_FLAGS.items() if arguments.get(key)]
        if user := arguments.get("_sudo_user"):
            sudo += ["-u", shlex.quote(user)]
        command = StringCommand(*sudo, command)
    return make_unix_command(command, _shell_executable=None, **given(*OUTSIDE_SUDO))


def _converse(
    process: Process, capture: CommandCapture, password: str, su_password: str, stdin: Iterable[bytes]
) -> None:
    """Answer the prompts, send `stdin`, and read the output to its end.

    With a password, `stdin` waits until the command has started, since sudo would try each of its lines.
    """
    has_news, readers = Event(), Group()

    def read(stream: str) -> None:
        while not capture.is_too_large and (chunk := process.read(stream)):
            capture.feed(stream, chunk)
            has_news.set()

    try:
        reading = [readers.spawn(wrap_errors(OSError, read), stream) for stream in capture.streams]
        for reader in reading:
            reader.link(lambda _: has_news.set())

        def is_over() -> bool:
            has_failed = capture.is_too_large or any(reader.value for reader in reading)
            return has_failed or all(reader.dead for reader in reading)

        def wait_until(condition: Callable[[], bool]) -> None:
            while not (condition() or is_over()):
                has_news.clear()
                has_news.wait()

        if password:
            wait_until(lambda: capture.has_started or capture.sudo_prompts > 0)
            if capture.sudo_prompts and not capture.has_started:
                process.write(f"{password}\n".encode())
        if su_password:
            wait_until(lambda: capture.has_started or capture.su_asks)
            if capture.su_asks and not capture.has_started:
                process.write(f"{su_password}\n".encode())
        if capture.secrets:
            wait_until(lambda: capture.has_started or capture.sudo_prompts > 1)
        if capture.has_started or not capture.secrets:
            for chunk in stdin:
                process.write(chunk)
        process.close_pipes("stdin")
        wait_until(is_over)
        if error := next((reader.value for reader in reading if reader.value), None):
            raise error
        if not capture.is_too_large:
            capture.status = process.wait()
    finally:
        readers.kill()


def _run_by_connector(
    host: Host, command: StringCommand, capture: CommandCapture, password: str, stdin: Iterable[bytes]
) -> None:
    """Run a command through one of pyinfra's other connectors, such as `@docker`.

    Their reader dies of a byte that is not UTF-8, and runs a command again if its output seems to ask for
    a password, so both streams pass through base64. No login's shell starts here to read the password.
    """
    encoded = StringCommand("{ {", command, "; } 2>&1 >&3 | base64 >&2; } 3>&1 | base64")
    text = b"".join(stdin).decode()
    _, lines = host.run_shell_command(encoded, _stdin=f"{password}\n{text}" if password else text)
    for stream in ("stderr", "stdout"):
        for line in lines.stderr_lines if stream == "stderr" else lines.stdout_lines:
            chunk = f"{line}\n".encode()  # Unless it decodes, it is the connector's own complaint.
            with contextlib.suppress(ValueError):
                chunk = base64.b64decode(line, validate=True)
            capture.feed(stream, chunk)
