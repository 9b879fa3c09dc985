"""Child processes of the controller, with pipes that do not block other greenlets."""

import contextlib
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import gevent
import gevent.os
from gevent import monkey

CHUNK_BYTES = 1 << 16
POLL_SECONDS = 0.02
STREAMS = ("stdin", "stdout", "stderr")


class Process:
    """A running program. `gevent.subprocess` would fork the whole controller, which costs more than ssh."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        stderr: str | None = None,
        terminal: Literal["shared", "background", "none"] = "background",
    ) -> None:
        """Start `command`. With `stderr`, that stream goes to the named file.

        Ctrl-C reaches the program only if the `terminal` is shared, so any other can serve our clean-up.
        """
        group: dict[str, Any] = {} if terminal == "shared" else {"setpgroup": 0}
        # conda's and uv's Pythons cannot start a session themselves. macOS lacks the program.
        if terminal == "none" and (setsid := shutil.which("setsid", path=os.defpath)):
            command, group = [setsid, *command], {}
        self._pipes: dict[str, int] = {}
        actions: list[tuple[object, ...]] = []
        if monkey.is_module_patched("os"):
            gevent.get_hub().loop.install_sigchld()  # Or gevent misses the end of a program that is quick.
        with contextlib.ExitStack() as their_ends, contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close_pipes)
            for number, name in enumerate(STREAMS[:2] if stderr else STREAMS):
                ours, theirs = os.pipe() if number else reversed(os.pipe())
                their_ends.callback(os.close, theirs)
                os.set_blocking(ours, False)
                self._pipes[name] = ours
                actions.append((os.POSIX_SPAWN_DUP2, theirs, number))
            if stderr:
                actions.append((os.POSIX_SPAWN_OPEN, 2, stderr, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
            self.pid: int = os.posix_spawnp(
                command[0],
                list(command),
                {**os.environ, **(environment or {})},
                file_actions=actions,
                setsigdef=[signal.SIGPIPE],
                **group,
            )
            on_failure.pop_all()
        self._end = gevent.spawn(_exit_status, self.pid)

    @property
    def is_running(self) -> bool:
        return not self._end.ready()

    def read(self, stream: str) -> bytes:
        """Return the next bytes of "stdout" or "stderr", or none at its end."""
        return bytes(gevent.os.nb_read(self._pipes[stream], CHUNK_BYTES))

    def write(self, data: bytes) -> None:
        """Send bytes to stdin. They are dropped if the program has quit, since its output then says why."""
        rest = memoryview(data)
        with contextlib.suppress(BrokenPipeError):
            while rest:
                rest = rest[gevent.os.nb_write(self._pipes["stdin"], rest) :]

    def close_pipes(self, *streams: str) -> None:
        """Close our end of the named pipes, or of all."""
        for stream in self._pipes.keys() & (streams or STREAMS):
            os.close(self._pipes.pop(stream))

    def wait(self) -> int:
        """Return the exit status, once there is one."""
        return int(self._end.get())

    def close(self) -> None:
        """Close the pipes, and end the program if it still runs."""
        self.close_pipes()
        self.interrupt()

    def interrupt(self) -> None:
        """Send SIGTERM to the program and, if it leads a process group, to what it has started."""
        for target in (-self.pid, self.pid) if self.is_running else ():
            with contextlib.suppress(OSError):  # It leads no group, has just ended, or has become sudo.
                os.kill(target, signal.SIGTERM)


def _exit_status(pid: int) -> int:
    """Wait for a child. Without gevent's patch this polls, since its watcher would reap others' children."""
    flags = 0 if monkey.is_module_patched("os") else os.WNOHANG
    while not (ended := os.waitpid(pid, flags))[0]:
        gevent.sleep(POLL_SECONDS)
    return os.waitstatus_to_exitcode(ended[1])
