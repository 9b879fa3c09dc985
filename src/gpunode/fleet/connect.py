"""Reaches a host through pyinfra: one command for each request."""

import contextlib
import itertools
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from getpass import getpass
from typing import Any, cast

import gevent
from paramiko import SSHClient, SSHException
from pyinfra.api import Host, QuoteString, StringCommand
from pyinfra.api.arguments import pop_global_arguments
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.output import echo
from pyinfra.connectors import util

from gpunode.errors import HostError, SettingsError
from gpunode.fleet.plugin import late, patches
from gpunode.fleet.session import Session
from gpunode.formats import process_mark
from gpunode.formats.terminal import ERASE_LINE
from gpunode.model.settings import Settings
from gpunode.plan.bootstrap.installer import Installer
from gpunode.transport import payload
from gpunode.transport.base import Transport
from gpunode.transport.output import STARTED, SUDO_PROMPT, Output
from gpunode.transport.script import PREAMBLE, Result
from gpunode.transport.ssh.client import CONNECT_SECONDS
from gpunode.transport.sudo_prompt import run_answering_sudo

# The host keeps its own, shorter deadlines; these are for a connection that has died.
READ_SECONDS = 300
APPLY_SECONDS = 1800
START_SECONDS = 60  # For the login's shell and sudo.

SCRIPT_MARK, STATUS_MARK = "gpunode-script", "gpunode-status"
# A sudo that wanted no password after all leaves it in front of the script, where no shell may run it.
RUN_SCRIPT = f"echo {STARTED}; sed 1,/^{SCRIPT_MARK}/d | sh"

# pyinfra wraps a command in doas, then sudo, then su and the shell. We write the sudo ourselves.
OUTSIDE_SUDO = ("_doas", "_doas_user", "_dzdo", "_dzdo_user")
INSIDE_SUDO = (
    "_env",
    "_chdir",
    "_shell_executable",
    "_su_user",
    "_use_su_login",
    "_su_shell",
    "_preserve_su_env",
)
WANTS_PASSWORD = re.compile(r"(?m)^sudo(-rs)?: (a password|interactive authentication) is required")
# In a host's `connector_data`. The first is pyinfra's, so that one prompt serves its operations too.
PROMPTED, REFUSED = "prompted_sudo_password", "gpunode_refused_sudo_password"
SUDO_SPOKE = re.compile(r"\bsudo(-rs)?:")

patches.apply()


class Connection:
    """pyinfra's, which is open for the whole run."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def held(self) -> contextlib.AbstractContextManager[None]:
        """It is open within this."""
        return contextlib.nullcontext()

    def prompting(self) -> contextlib.AbstractContextManager[None]:
        """The user may be asked within this."""
        return contextlib.nullcontext()

    def renew(self) -> None:
        if client := getattr(self.host.connector, "client", None):
            client.close()
        self.host.connector.connect()


def open_session(
    host: Host,
    settings: Settings,
    arguments: Mapping[str, Any] | None = None,
    connection: Connection | None = None,
) -> Session:
    """`arguments` are pyinfra's, such as `_sudo`; by default those in force where this is called."""
    channel = _Channel(connection or Connection(host), dict(arguments or arguments_of(host)))
    session = Session(host.name, channel, settings)
    session.installer = cast(Installer, _InstallerWhenUsed(channel, session))
    installer = session.installer
    session.locked = lambda: installer.holding_host()
    return session


class _InstallerWhenUsed:
    """It imports pyinfra's operations, which take longer to load than a host does to read."""

    def __init__(self, channel: "_Channel", session: Session) -> None:
        self._channel, self._session = channel, session

    @cached_property
    def _installer(self) -> Installer:
        from gpunode.fleet.install.executor import HostInstaller

        return HostInstaller(self._channel, self._session.settings, lambda line: self._session.log(line))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._installer, name)


def arguments_of(host: Host) -> Mapping[str, Any]:
    return host.current_op_global_arguments or pop_global_arguments(host.state, host, {})[0]


def has_any_of(host: Host, paths: Sequence[str]) -> bool:
    """As the login's own user. True also where that cannot be told."""
    command = " || ".join(f"test -e {shlex.quote(path)}" for path in paths) + " || echo none"
    try:
        late.check_key(host)
        output = host.run_shell_command(StringCommand(command), _timeout=READ_SECONDS)[1]
    except (OSError, EOFError, SSHException, PyinfraError, HostError):
        return True
    return "none" not in output.stdout_lines


def read_seconds(given: object) -> int:
    """Of pyinfra's `_timeout`. It does not bound a change, which would go on unwatched."""
    if given is not None and (type(given) is not int or given < 1):
        raise SettingsError(f"_timeout must be a whole number of seconds, and not {given!r}")
    return given or READ_SECONDS


class _Silence(TimeoutError):
    """Its text says where the host fell silent."""


@contextlib.contextmanager
def _as_host_error(seconds: int | None) -> Iterator[None]:
    try:
        yield
    except _Silence as silence:
        raise HostError(str(silence)) from None
    except TimeoutError:
        raise HostError(f"the host gave no answer in {seconds} seconds") from None
    except (OSError, EOFError, SSHException, PyinfraError) as error:
        raise HostError(f"the command could not be run: {str(error) or 'the connection closed'}") from None


@contextlib.contextmanager
def _watched(output: Output, seconds: int | None, to_start: int | None) -> Iterator[None]:
    """pyinfra's own timeout does not cover opening the channel, nor tell where the host stopped."""
    runner, ticks = gevent.getcurrent(), itertools.count(1)

    def tick() -> None:
        waited = next(ticks)  # Not by the clock, which also runs while a prompt holds up the controller.
        if waited == seconds or (waited == to_start and not output.has_started):
            runner.throw(_Silence(output.silence(waited)))

    with gevent.get_hub().loop.timer(1, 1) as timer:
        timer.start(tick, update=True)
        try:
            yield
        finally:
            timer.stop()


class _Channel(Transport):
    """Gives sudo its password on stdin. pyinfra would put it on the command line, where `ps` shows it."""

    def __init__(self, connection: Connection, arguments: dict[str, Any]) -> None:
        self.connection, self.host, self.arguments = connection, connection.host, arguments
        self.read_seconds = read_seconds(arguments.get("_timeout"))
        self.is_admitted = False
        self.password = ""  # Set only once sudo has asked for the password and accepted it.
        self._joins_streams = False

    def request(self, request: dict[str, Any]) -> dict[str, Any]:
        reply = self._ask({**request, "lock_tokens": self.lock_tokens})
        token = str(reply.get("reserved_by"))
        if "plan" not in request and process_mark.has_died(token.partition("@")[0]):
            self.lock_tokens += (token,)  # That run was killed during its reboot, and this one goes on.
            return self._ask({**request, "lock_tokens": self.lock_tokens})
        return reply

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        self._refuse_unusable_login()
        changes_host = "plan" in request or "placing" in request
        seconds = APPLY_SECONDS if changes_host else self.read_seconds
        with self.connection.held(), _as_host_error(seconds):
            try:
                return self._ask_once(request, seconds, may_repeat=not changes_host)
            except (EOFError, ConnectionError, SSHException):
                if changes_host:
                    raise
            # A host may wait long for its wave, and a reboot or a firewall ends an idle connection.
            self.connection.renew()
            return self._ask_once(request, seconds, may_repeat=True)

    def run_script(self, script: str, seconds: int | None = READ_SECONDS) -> Result:
        """Needs no Python. The braces keep a script that arrives in part from running at all."""
        self._refuse_unusable_login()
        body = f"{{ (\n{PREAMBLE}{script}\n) </dev/null 2>&1; printf '\\n{STATUS_MARK} %s\\n' $?; }}"
        stdin = f"\n{SCRIPT_MARK}\n{body}\n"
        with self.connection.held(), _as_host_error(seconds):
            if not self.is_admitted:
                self._gain_admission()
            output = self._run(RUN_SCRIPT, self.password, stdin, seconds)
        printed = output.streams["stdout"].decode("utf-8", "replace").partition(f"{STARTED}\n")[2]
        if not (whole := re.match(rf"(?s)(.*)\n{STATUS_MARK} (\d{{1,3}})\n", printed)):
            raise HostError(output.last_words() or "the connection closed")
        return Result(int(whole[2]), whole[1])

    def reconnect(self) -> None:
        with (
            self.connection.held(),
            _as_host_error(CONNECT_SECONDS),
            gevent.Timeout(CONNECT_SECONDS, TimeoutError),
        ):
            self.host.connector.disconnect()
            self.connection.renew()
        util.clear_askpass_cache(self.host)  # For the operations of the user's that follow.

    def _refuse_unusable_login(self) -> None:
        late.check_key(self.host)
        if self.arguments.get("_su_user") and self.arguments.get("_su_password"):
            raise HostError("with _su_password, pyinfra passes no input to a command; use sudo instead")

    def _ask_once(self, request: dict[str, Any], seconds: int, may_repeat: bool) -> dict[str, Any]:
        if not self.is_admitted and self._known_password():
            self._gain_admission()
        return self._send(payload.stdin(request), seconds, may_repeat)

    def _send(self, stdin: str, seconds: int, may_repeat: bool) -> dict[str, Any]:
        try:
            output = self._run(f"echo {STARTED}; {payload.command()}", self.password, stdin, seconds)
            if (reply := output.reply()) is not None:
                return reply
            if not (may_repeat and WANTS_PASSWORD.search(output.beginning())):
                raise HostError(output.failure())
        except OSError as error:
            # The command quit before reading its input, as sudo does when it wants a password.
            if isinstance(error, TimeoutError) or not may_repeat:
                raise
        self._gain_admission()
        return self._send(stdin, seconds, may_repeat=False)

    def _known_password(self) -> str:
        given = self.arguments.get("_sudo_password") or self.host.connector_data.get(PROMPTED)
        return str(given) if given and self.arguments.get("_sudo") else ""

    def _gain_admission(self) -> None:
        """With nothing after the password on stdin, since sudo would try each further line as one."""
        check = f"echo {STARTED}"
        output = self._run(check, seconds=self.read_seconds)
        self.password = ""
        is_silent = not (output.has_started or output.last_words())
        if is_silent and self.arguments.get("_sudo") and not self._joins_streams:
            # A start-up file may have thrown stderr away, and sudo's words with it.
            self._joins_streams = True
            output = self._run(check, seconds=self.read_seconds)
        if not output.has_started:
            said = output.beginning() if self.arguments.get("_sudo") else ""
            # sudo may speak another language, but then it is only given a password that was set.
            if not (WANTS_PASSWORD.search(said) or (self._known_password() and SUDO_SPOKE.search(said))):
                raise HostError(output.failure())
            self.password = self._accepted_password(check)
        self.is_admitted = True

    def _accepted_password(self, check: str) -> str:
        remembered, known = self.host.connector_data, self._known_password()
        # Three failures lock an account on many hosts, so a run makes one.
        if REFUSED in remembered and known in ("", remembered[REFUSED][0]):
            raise HostError(remembered[REFUSED][1])
        password = known or self._prompt()
        if re.search(r"[\0\r\n\ud800-\udfff]", password):
            raise HostError("the sudo password holds a line break, a NUL or a byte that is not UTF-8")
        output = self._run(check, password, seconds=self.read_seconds)
        if not output.has_started:
            if not (output.times_asked or output.last_words()):
                raise HostError(output.failure())
            remembered[REFUSED] = password, f"sudo refused, with the password given:\n{output.last_words()}"
            raise HostError(remembered[REFUSED][1])
        if not known:
            remembered[PROMPTED] = password
        return password

    def _prompt(self) -> str:
        over_progress = ERASE_LINE if sys.stderr.isatty() else ""
        try:
            with self.connection.prompting():
                return getpass(f"{over_progress}{self.host.print_prefix}sudo password: ")
        except EOFError:
            raise HostError("sudo wants a password and there is no terminal; set _sudo_password") from None

    def _sudo(self, with_password: bool) -> list[str]:
        if not self.arguments.get("_sudo"):
            return []
        words = ["sudo", "-H", *(["-S", "-k", "-p", SUDO_PROMPT] if with_password else ["-n"])]
        words += [
            flag
            for key, flag in (("_use_sudo_login", "-i"), ("_preserve_sudo_env", "-E"))
            if self.arguments.get(key)
        ]
        user = self.arguments.get("_sudo_user")
        return [*words, "-u", shlex.quote(user)] if user else words

    def _run(
        self, command: str, password: str = "", stdin: str = "", seconds: int | None = READ_SECONDS
    ) -> Output:
        inside, outside = (
            {key: value for key, value in self.arguments.items() if key in keys and value is not None}
            for keys in (INSIDE_SUDO, OUTSIDE_SUDO)
        )
        as_root = StringCommand(
            *self._sudo(bool(password)), util.make_unix_command(StringCommand(command), **inside)
        )
        whole = util.make_unix_command(as_root, _shell_executable=None, **outside)
        if self._joins_streams:  # Through sh, since tcsh has no such redirection.
            whole = StringCommand("sh", "-c", QuoteString(StringCommand(whole, "2>&1")))
        client = getattr(self.host.connector, "client", None)
        if client and client.get_transport() is None:  # As after an attempt to connect that failed.
            raise ConnectionError("there is no connection")
        output = Output(password)
        # Another connector may show what was printed only at the end.
        with _watched(output, seconds, START_SECONDS if client else None):
            if password and isinstance(client, SSHClient):
                if self.host.state.print_input:
                    echo(f"{self.host.print_prefix}>>> {whole}", err=True)
                run_answering_sudo(client, whole.get_raw_value(), password, stdin, output)
                return output
            # Only SSH starts a login's shell, so here nothing but sudo can read the password.
            _, lines = self.host.run_shell_command(
                whole,
                print_input=self.host.state.print_input,
                print_output=output,
                _shell_executable=None,
                _stdin=f"{password}\n{stdin}" if password else stdin,
            )
        for line in lines:  # From a connector with a reader of its own.
            output.streams[line.buffer_name] += line.line.encode("utf-8", "replace") + b"\n"
        return output
