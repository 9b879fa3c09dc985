"""A login to one host: an ssh master process, which the ssh of each command then shares."""

import contextlib
import logging
import math
import os
import re
import shlex
import time
from collections.abc import Iterator
from functools import cache, cached_property

import gevent
from gevent.lock import Semaphore

from gpunode.errors import HostError
from gpunode.transport.process import Process
from gpunode.transport.ssh import config, host_keys, workspace
from gpunode.transport.ssh.destination import Destination
from gpunode.transport.ssh.master import WRONG_PASSWORD, MasterStart

log = logging.getLogger(__name__)

SSH_FAILED = 255  # ssh's exit status for its own failures, and for a command that a signal ended.
LOGIN_SECONDS = 60  # After the connection is made.
# So that the hosts behind a dead jump host do not each wait for it, nor each add a failed login.
JUMP_FAILURE_LASTS_SECONDS = 10
KEEP_ALIVE = ("-oServerAliveInterval=30", "-oServerAliveCountMax=10")
BACKGROUND_SECONDS = 2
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
        """Read its options. For a jump host, `before` has the hops that lead to it, `behind` those after."""
        self._destination, self._behind = destination, behind
        route = ("-J", before) if before else ()
        resolve = _resolve_once if behind else config.resolve
        self._options = resolve(destination.name, destination.config_file, (*route, *destination.flags))
        configured = self._options.get("connecttimeout", "")
        self._connect_seconds = int(configured) if configured.isdecimal() else destination.seconds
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
        flags.append(f"-oConnectTimeout={self._connect_seconds}")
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
            raise HostError(
                f"the jump host {hop} is configured to be reached through itself; set `ProxyJump none` for it"
            )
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
                # Only of a first login, since a host that is booting refuses the right password too.
                elif self._failure == WRONG_PASSWORD and not self._has_logged_in:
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
        # Only `auto` clears a stale socket, but it would join a master that has just come, and never log in.
        mode = "auto" if os.path.lexists(options["controlpath"]) else "yes"
        if persists and not _answers(control):
            master = self._start_master([f"-oControlMaster={mode}"])
            # It goes into the background, unless another ssh has taken the socket meanwhile.
            with contextlib.closing(master), gevent.Timeout(BACKGROUND_SECONDS, False):
                master.wait()
        return control if _answers(control) else None

    def _start_master(self, flags: list[str]) -> Process:
        start = MasterStart(self._destination, is_jump_host=bool(self._behind))
        return start.run([*flags, *self._route(), *self._flags], self._connect_seconds + LOGIN_SECONDS)


def _answers(control: list[str]) -> bool:
    return not config.run_openssh(["ssh", "-F", "/dev/null", *control, "-O", "check", "any"]).status
