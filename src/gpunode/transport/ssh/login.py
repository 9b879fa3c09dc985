"""A login to one host: an ssh master process, which the ssh of each command then shares."""

import contextlib
import logging
import math
import re
import shlex
import time
from collections.abc import Iterator
from functools import cache, cached_property

import gevent
from gevent.lock import Semaphore

from gpunode.errors import HostError
from gpunode.onhost.redact.masking import scrub
from gpunode.transport.deadline import deadline
from gpunode.transport.process import Process
from gpunode.transport.ssh import config, host_keys, prompts, workspace
from gpunode.transport.ssh.destination import Destination

log = logging.getLogger(__name__)

SSH_FAILED = 255  # ssh's exit status for its own failures, and for a command that a signal ended.
LOGIN_SECONDS = 60  # After the connection is made.
# So that the hosts behind a dead jump host do not each wait for it, nor each add a failed login.
JUMP_FAILURE_LASTS_SECONDS = 10
KEEP_ALIVE = ("-oServerAliveInterval=30", "-oServerAliveCountMax=10")
BACKGROUND_SECONDS = 2
WRONG_PASSWORD = "Permission denied, with the ssh_password given."
READY = "gpunode-logged-in"
# Whatever the user has set for interactive sessions. An option that this ssh does not print is left out.
OVERRIDES = {
    "clearallforwardings": "yes",
    "remotecommand": "none",
    "stdinnull": "no",
    "forkafterauthentication": "no",
    "sessiontype": "default",
    "loglevel": "ERROR",
    "escapechar": "none",
}
_HOP = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?")


_jumps: dict[tuple[object, ...], "Login"] = {}
_resolve_once = cache(config.resolve)  # For jump hosts, which many hosts name.


class Login:
    """Logs in when a command needs it, and again after the connection has ended."""

    # Each master is a process of about a megabyte, so the ones that have been idle longest are stopped.
    most_idle = 256
    _idle: "dict[Login, None]" = {}  # noqa: RUF012  Shared by all, oldest first.

    def __init__(self, destination: Destination, before: str = "", behind: tuple[str, ...] = ()) -> None:
        """Of a jump host, `before` has the hops that lead to it, and `behind` those that wait for it."""
        self._destination, self._behind = destination, behind
        route = ("-J", before) if before else ()
        resolve = _resolve_once if behind else config.resolve
        self._options = resolve(destination.name, destination.config_file, (*route, *destination.flags))
        self._master: Process | None = None
        self._control: list[str] = []  # The flags that reach the master; empty until there is one.
        self._may_share = not behind  # Whether the user's own ControlMaster serves.
        self._lock, self._users = Semaphore(), 0
        self._failure, self._fails_until, self._has_logged_in = "", 0.0, False

    @cached_property
    def _flags(self) -> list[str]:
        destination, options = self._destination, self._options
        flags = ["-F", config.file_for(destination.config_file), *host_keys.flags(destination, options)]
        flags += [f"-o{key}={value}" for key, value in OVERRIDES.items() if key in options]
        if not options.get("connecttimeout", "").isdecimal():
            flags.append(f"-oConnectTimeout={destination.seconds}")
        if options["serveraliveinterval"] == "0":
            flags += KEEP_ALIVE
        return [*flags, *destination.flags]

    @cached_property
    def _jump(self) -> "Login | None":
        """The last jump host before this host. All hosts behind it share one login, or sshd refuses them."""
        if (hops := self._options.get("proxyjump", "none")) == "none":
            return None
        before, _, hop = hops.rpartition(",")
        if not (parts := _HOP.fullmatch(hop)):
            raise HostError(f"ProxyJump takes [user@]host[:port], and not {hop!r}")
        if hop in self._behind:
            raise HostError(f"the jump host {hop} is behind itself; give it `ProxyJump none`")
        flags = (*(["-l", parts[1]] if parts[1] else []), *(["-p", parts[4]] if parts[4] else []))
        file, seconds = self._destination.config_file, self._destination.seconds
        jump = Login(Destination(parts[2] or parts[3], file, flags, seconds), before, (*self._behind, hop))
        # Not by the file, since an Ansible inventory gives each host its own.
        return _jumps.setdefault((jump._jump, *jump._options.items()), jump)

    def _route(self) -> list[str]:
        """Return the flags that lead through the jump host, after logging in to it."""
        if not (jump := self._jump):
            return []
        try:
            jump._open()
        except HostError as error:
            raise HostError(f"the jump host {jump._destination.name}: {error}") from None
        address = f"[{self._options['hostname']}]:{self._options['port']}"
        tunnel = ["ssh", "-F", "/dev/null", *jump._control, "-oProxyCommand=false", "-W", address, "jump"]
        return [f"-oProxyCommand={shlex.join(tunnel).replace('%', '%%')}"]

    @contextlib.contextmanager
    def in_use(self) -> Iterator[list[str]]:
        """Log in if need be, and yield the ssh command, without the host's name, that shares this login."""
        self._idle.pop(self, None)
        self._users += 1
        try:
            self._open()
            # Where sshd allows one session to a connection, this ssh logs in by itself, and asks nothing.
            sharing = ["-oControlMaster=no", "-oPermitLocalCommand=no", "-oBatchMode=yes"]
            yield ["ssh", *self._control, *sharing, *self._route(), *self._flags]
        finally:
            self._users -= 1
            if not self._users and self._master:
                self._idle[self] = None
            while len(self._idle) > self.most_idle:
                next(iter(self._idle)).close()

    def is_alive(self) -> bool:
        """Return whether the master still has its connection."""
        return bool(self._control) and _answers(self._control)

    def close(self, for_good: bool = False) -> None:
        """End our master. With `for_good`, the user's own is no longer trusted to be alive either."""
        self._idle.pop(self, None)
        if self._master:
            self._master.close()
        self._master, self._control = None, []
        self._may_share = self._may_share and not for_good

    def _open(self) -> None:
        with self._lock:
            if self._control and (self._master is None or self._master.is_running):
                return
            if time.monotonic() < self._fails_until:
                raise HostError(self._failure)
            self.close()
            try:
                self._log_in()
                self._has_logged_in = True
            except HostError as error:
                self._failure = str(error)
                if self._behind:
                    self._fails_until = time.monotonic() + JUMP_FAILURE_LASTS_SECONDS
                elif (
                    self._failure == WRONG_PASSWORD and not self._has_logged_in
                ):  # A booting host refuses too.
                    self._fails_until = math.inf
                raise

    def _log_in(self) -> None:
        if self._may_share and (users_master := self._users_master()):
            self._control = users_master
            return
        control = ["-S", str(workspace.new_path(".master"))]
        self._master = self._start_master([*control, "-oControlMaster=yes", "-oControlPersist=no"])
        self._control = control
        log.debug("%s: logged in", self._destination.name)

    def _users_master(self) -> list[str] | None:
        """Return the flags that reach the master of the user's configuration, started if it is to persist."""
        options = self._options
        if options.get("controlpath", "none") == "none":
            return None
        control = [f"-oControlPath={config.as_value([options['controlpath']])}"]
        persists = options["controlmaster"] in ("true", "auto") and options["controlpersist"] != "no"
        if persists and not _answers(control):
            master = self._start_master(["-oControlMaster=auto"])
            # It goes into the background, unless another ssh has taken the socket meanwhile.
            with contextlib.closing(master), gevent.Timeout(BACKGROUND_SECONDS, False):
                master.wait()
        return control if _answers(control) else None

    def _start_master(self, flags: list[str]) -> Process:
        """Start an ssh that runs no command, and return it once it has logged in."""
        destination, name, errors = self._destination, self._destination.name, workspace.new_path(".log")
        unanswered: list[str] = []
        passwords = [destination.password] if destination.password else []  # One try, or an account locks.

        def answer(pid: int, question: str) -> str | None:
            if question.startswith(prompts.PASSPHRASE):  # With no answer, ssh goes on to the next key.
                return destination.passphrase or destination.password or prompts.ask_user(name, question)
            # A ProxyCommand's ssh must not get this host's password.
            if pid == master.pid and not self._behind and "password" in question.lower():
                reply = passwords.pop() if passwords else None
            else:
                reply = prompts.ask_user(name, question)
            if reply is None:  # ssh would try an empty password.
                unanswered.append(question.strip())
                master.interrupt()
            return reply

        flags += ["-oPermitLocalCommand=yes", f"-oLocalCommand=echo {READY}", "-oNumberOfPasswordPrompts=1"]
        if destination.password or destination.passphrase:
            flags.append("-oBatchMode=no")
        if not (destination.password or self._behind):
            flags.append("-oPasswordAuthentication=no")
        command = ["ssh", "-N", *flags, *self._route(), *self._flags, "--", name]
        log.debug("%s", shlex.join(command))
        connect_timeout = self._options.get("connecttimeout", "")
        seconds = LOGIN_SECONDS + (
            int(connect_timeout) if connect_timeout.isdecimal() else destination.seconds
        )
        too_slow = f"the login did not end in {seconds} seconds"
        with prompts.answered_by(answer) as environment, contextlib.ExitStack() as on_failure:
            try:
                master, printed = Process(command, environment, stderr=str(errors)), b""
                on_failure.callback(master.close)
                with deadline(lambda waited: too_slow if waited == seconds else None):
                    while READY.encode() not in printed and (chunk := master.read("stdout")):
                        printed += chunk
            except OSError as error:
                raise HostError(str(error)) from None
            if READY.encode() not in printed:
                has_sent_password = bool(destination.password) and not passwords
                raise HostError(
                    self._login_failure(errors.read_text(errors="replace"), unanswered, has_sent_password)
                )
            on_failure.pop_all()
        master.close_pipes()
        errors.unlink()
        return master

    def _login_failure(self, said: str, unanswered: list[str], has_sent_password: bool) -> str:
        is_about_password = bool(unanswered) and "password" in unanswered[0].lower() and not self._behind
        if has_sent_password and (is_about_password or "Permission denied" in said):
            return WRONG_PASSWORD
        if is_about_password:
            return "Permission denied: no key was accepted, and ssh_password is not set."
        if unanswered:
            return f"ssh asked {scrub(unanswered[0])!r}, and there is no terminal to answer on"
        lines = [line.strip() for line in scrub(said).splitlines() if line.strip("@ ")]
        return " ".join(line[:300] for line in lines[-5:]) or "ssh ended and gave no reason"


def _answers(control: list[str]) -> bool:
    return not config.run_openssh(["ssh", "-F", "/dev/null", *control, "-O", "check", "any"]).status
