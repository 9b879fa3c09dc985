"""Runs a command through the pod exactly once, however often the stream is cut."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import click
import gevent
from pyinfra.api import Host, StringCommand

from gpunode.errors import HostError
from gpunode.kube.errors import RefusedError
from gpunode.kube.nodes import ClusterError
from gpunode.transport.capture import CommandCapture
from gpunode.transport.deadline import ComplaintAfter, deadline
from gpunode.transport.kubernetes import spool
from gpunode.transport.kubernetes.pod import ShellPod
from gpunode.transport.kubernetes.stream import Stream
from gpunode.transport.shell import Arguments, Shell, hiding_secrets

log = logging.getLogger(__name__)

MOST_INPUT_BYTES = 1 << 30  # It is held in the Node's memory.
FIRST_SECONDS = 20  # For an exec to work in a pod that has only just started.
# For exec to work again. An RKE2 server may take ten minutes to restart.
OUTAGE_SECONDS = 900
QUIET_SECONDS = 30  # A restart of containerd is over sooner.
MOST_UPLOADS = 5  # Of one command's input, where the pod shows each time that it did not arrive.
RETRY_SECONDS = (0.1, 0.3, 0.5, 1, 1, 2, 3)  # The last one repeats.
NO_ROOM = (
    "the command was not run, because its input did not arrive in the pod's memory. If a LimitRange gives "
    "the pod a small memory limit, set gpu_pod_namespace to a namespace without one"
)
LOST = {
    spool.KILLED: "the command was killed on the Node",
    spool.FORGOTTEN: "the Node was restarted while the command ran",
}


class _Overdue(BaseException):
    """A command's deadline, in a form that no library takes for a socket's own timeout."""


@dataclass
class _Command:
    pod: str
    number: int
    capture: CommandCapture
    has_reached_pod: bool = False  # Until then it cannot have started.
    received: dict[str, int] = field(default_factory=lambda: {"stdout": 0, "stderr": 0})


class _Outage:
    """Spaces out the attempts while exec fails, says so if that lasts, and gives up in the end."""

    def __init__(self, node: str, seconds: int) -> None:
        self._node, self._seconds, self._since = node, seconds, time.monotonic()
        self._pauses = itertools.chain(RETRY_SECONDS, itertools.repeat(RETRY_SECONDS[-1]))
        self._was_told = False

    def wait(self, problem: str) -> None:
        log.debug("%s: %s", self._node, problem)
        waited = time.monotonic() - self._since
        if waited >= self._seconds:
            raise HostError(f"gpunode gave up after {self._seconds} seconds, because {problem}")
        if waited >= QUIET_SECONDS and not self._was_told:
            self._was_told = True
            patience = f"gpunode keeps trying for up to {self._seconds // 60} minutes"
            click.echo(f"On Node {self._node}, {problem.rstrip('.')}. {patience}.", err=True)
        gevent.sleep(next(self._pauses))


class PodShell(Shell):
    is_awaited = spool.IS_AWAITED

    def __init__(self, host: Host, pod: ShellPod) -> None:
        super().__init__(host, None)
        self._pod, self._numbers = pod, itertools.count(1)
        self._finished: list[int] = []
        self._has_worked = False

    def run(self, command: StringCommand, arguments: Arguments, *more: Any, **named: Any) -> CommandCapture:
        """Run a command as `Shell` does. The pod is root, so it needs no password, and no sudo to be root."""
        unneeded = {"_sudo_password", "_su_password"}
        tools = ("_sudo", "_doas", "_dzdo")  # They would also close the file that `is_awaited` looks at.
        unneeded |= {tool for tool in tools if (arguments.get(f"{tool}_user") or "root") in ("root", "#0")}
        kept = {key: value for key, value in arguments.items() if key not in unneeded}
        return super().run(command, kept, *more, **named)

    def _exchange(
        self,
        command: StringCommand,
        arguments: Arguments,
        passwords: tuple[str, str],
        stdin: Iterable[bytes],
        capture: CommandCapture,
        complaint_after: ComplaintAfter,
    ) -> None:
        text, first_line = hiding_secrets(command, arguments)
        data = bytearray(first_line)
        for chunk in stdin:
            data += chunk
            if len(data) > MOST_INPUT_BYTES:
                raise HostError("@kubernetes can send a command or a file of at most 1 GiB")
        try:
            with deadline(complaint_after, _Overdue):
                self._run_once(spool.script_line(text), bytes(data), capture)
        except _Overdue as overdue:
            raise TimeoutError(str(overdue)) from None
        except ClusterError as error:
            raise HostError(str(error)) from None

    def _run_once(self, script: bytes, data: bytes, capture: CommandCapture) -> None:
        """Run a command to its end. It is offered again only if the pod proves that it never started."""
        outage = _Outage(self._pod.node, OUTAGE_SECONDS if self._has_worked else FIRST_SECONDS)
        uploads = 0
        while True:
            command = _Command(self._pod.running(), next(self._numbers), capture)
            state, problem = spool.RUNNING, "the stream was cut"
            try:
                state = self._start_in_pod(command, script, data)
            except ClusterError as error:
                # An API server that has just restarted refuses everyone for a moment.
                if isinstance(error, RefusedError) and error.code in (401, 403) and not self._has_worked:
                    raise
                problem = str(error)
            state = self._follow(command, state) if command.has_reached_pod else spool.NEVER_STARTED
            self._finished.append(command.number)
            uploads += command.has_reached_pod
            if state == spool.NO_ROOM or (state == spool.NEVER_STARTED and uploads == MOST_UPLOADS):
                raise HostError(NO_ROOM)
            if state != spool.NEVER_STARTED:
                break
            outage.wait(f"exec fails in the pod {self._pod}: {problem}")
            self._pod.recheck(problem, is_new=not self._has_worked)
        if state.isdecimal():
            capture.status = int(state)
        elif not capture.is_too_large:
            raise HostError(f"{LOST.get(state, state)}, so its result is unknown")

    def _start_in_pod(self, command: _Command, script: bytes, data: bytes) -> str:
        finished, self._finished = self._finished, []
        with self._exec(command, spool.start(command.number, len(data), finished), True) as stream:
            if stream.line() != spool.READY:
                raise ClusterError("the image's shell prints text of its own")
            command.has_reached_pod = self._has_worked = True
            stream.write(script)
            stream.write(data)
            return _read_answer(stream, command)

    def _follow(self, command: _Command, state: str) -> str:
        """Ask after a command until it is over, and return its exit status or what else became of it."""
        outage = None
        while state == spool.RUNNING and not command.capture.is_too_large:
            try:
                with self._exec(command, spool.follow(command.number, *command.received.values())) as stream:
                    state, outage = _read_answer(stream, command), None
            except ClusterError as error:
                if end := self._pod.end_of(command.pod):
                    return f"the pod {self._pod.namespace}/{command.pod} {end} while the command ran"
                outage = outage or _Outage(self._pod.node, OUTAGE_SECONDS)
                outage.wait(f"the command's result cannot be fetched from the pod {self._pod}: {error}")
            gevent.sleep(0)
        return state

    def _exec(
        self, command: _Command, argv: list[str], has_input: bool = False
    ) -> contextlib.AbstractContextManager[Stream]:
        return contextlib.closing(Stream(self._pod.api, command.pod, self._pod.namespace, argv, has_input))


def _read_answer(stream: Stream, command: _Command) -> str:
    """Take one answer's output, and return its state only once all of that has arrived."""
    state, *sizes = stream.line().decode(errors="replace").split() or [""]
    if len(sizes) != 2 or not all(map(str.isdecimal, sizes)):
        raise ClusterError("the pod's answer cannot be read")
    for name, left in zip(command.received, map(int, sizes), strict=True):
        while left and not command.capture.is_too_large:
            chunk = stream.read(left)
            left -= len(chunk)
            command.received[name] += len(chunk)
            command.capture.feed(name, chunk)
    return state
