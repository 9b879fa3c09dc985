"""Holds the lock of `onhost.journal.lock` for a whole run.

A command holds the lock for as long as its connection lives, so a run that is killed leaves none behind.
"""

import contextlib
import shlex
import time
import uuid
from collections.abc import Callable, Iterator

import gevent

from gpunode.errors import HostError, RefusalError
from gpunode.formats import process_mark
from gpunode.onhost.journal import lock as run_lock
from gpunode.onhost.journal.lock import LOCKED_DIRECTORY, OWNER, RESERVATION
from gpunode.transport.base import ANSWER_SECONDS, Transport
from gpunode.transport.script import DIRECTORY, STEP_LOCK, STEP_LOG, must_succeed

TAKEN, RESERVED = 75, 76
POLL_SECONDS = 0.2  # How soon a holder notices that its connection has gone.
PATIENCE_SECONDS = 3
RELEASE_SECONDS = 10
LOST = "this run has lost its lock on the host, perhaps because the connection broke; run again to continue"


class HostLock:
    """Keeps other runs off a host for longer than one transaction: for an install, or around a drain."""

    def __init__(self, transport: Transport, seconds: int, say: Callable[[str], None]) -> None:
        """`seconds` is how long to wait for the step that an interrupted run began."""
        self._transport, self._seconds, self._say = transport, seconds, say
        self._holder: gevent.Greenlet | None = None
        self._token = f"{process_mark.runner()}@{uuid.uuid4().hex}"
        self._is_ours = f"grep -qsx {self._token} {OWNER}"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold the lock within the block. Blocks may nest."""
        if self._holder is not None:
            yield
            return
        try:
            self._transport.run_script("true", ANSWER_SECONDS)
        except HostError:
            self._transport.reconnect()  # It may have waited long for its wave.
        try:
            self._take()
            yield
        finally:
            self._release()

    @property
    def fence(self) -> str:
        """A line of shell that ends a script unless the lock is still this run's."""
        return f"{self._is_ours} || {{ echo '{LOST}'; exit 1; }}\n"

    def _take(self) -> None:
        self._transport.lock_tokens += (self._token,)
        self._holder = holder = gevent.spawn(self._hold)
        while self._transport.run_script(self._is_ours).status:
            holder.join(0.2)
            if holder.ready():
                self._holder = None
                raise holder.value or HostError(LOST)
        self._wait_for_earlier_step()

    def _hold(self) -> HostError | None:
        passing = " | ".join(map(shlex.quote, self._transport.lock_tokens))
        script = f"""
mkdir -p -m 700 {DIRECTORY} {LOCKED_DIRECTORY} && exec 9<{LOCKED_DIRECTORY} || exit
flock -w {PATIENCE_SECONDS} -E {TAKEN} 9 || exit
if [ -s {RESERVATION} ] && read token until <{RESERVATION} && [ "$(date +%s)" -lt "$until" ]; then
    case $token in {passing}) ;; *) echo $((until - $(date +%s))); exit {RESERVED};; esac
fi
flock -s -n -E {TAKEN} 9 || exit
trap '' PIPE
trap 'rm -f {OWNER}' EXIT
printf '%s\\n' {self._token} $$ >{OWNER}
rm -f {RESERVATION}
while {self._is_ours} && {self._transport.is_awaited}; do sleep {POLL_SECONDS}; done
"""
        try:
            result = self._transport.run_script(script, seconds=None)
        except HostError as error:
            return error
        if result.status == TAKEN:
            return RefusalError(run_lock.TAKEN)
        if result.status == RESERVED:
            return RefusalError(
                f"another gpunode run has rebooted this host, and has {result.output.strip()} s "
                f"left to continue. If that run is dead, remove {RESERVATION} on the host"
            )
        return HostError(f"the host could not be locked: {result.log_tail()}") if result.status else None

    def _wait_for_earlier_step(self) -> None:
        deadline = time.monotonic() + self._seconds
        if self._transport.run_script(f"flock -n {STEP_LOCK} true").status:
            self._say(f"waiting up to {self._seconds} s for a step of an interrupted run to finish")
            while self._transport.run_script(f"flock -w 2 {STEP_LOCK} true").status:
                if time.monotonic() >= deadline:
                    raise RefusalError(f"a step of an interrupted run is still running; see {STEP_LOG}")

    @contextlib.contextmanager
    def across_reboot(self, seconds: int) -> Iterator[None]:
        """Keep other runs out while the block reboots the host, for at most `seconds`, and lock it again."""
        line = f'echo "{self._token} $(($(date +%s) + {seconds}))" >{RESERVATION}'
        script = f"{self.fence}{line} && sync {RESERVATION} {LOCKED_DIRECTORY}"
        must_succeed(self._transport.run_script(script))
        yield
        self._forget()
        self._take()

    def _release(self) -> None:
        if self._holder is not None:
            with contextlib.suppress(HostError):
                self._transport.run_script(f"{self.fence}rm -f {RESERVATION} {OWNER}", RELEASE_SECONDS)
                self._holder.join(RELEASE_SECONDS)  # So that the next run finds the lock free.
            self._forget()

    def _forget(self) -> None:
        if self._holder is not None:
            self._holder.kill()
            self._holder = None
