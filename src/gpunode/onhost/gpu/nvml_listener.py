"""Runs the probe on the host, and keeps what it has printed if it then hangs."""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from typing import Callable, List, Optional

from ..system.commands import SYSTEM_PATH, Outcome
from ..system.detach import IGNORED_SIGNALS

PR_SET_DUMPABLE = 4
ANSWER_STARTS = ('{"error"', '{"driver_version"', '{"devices"')


def _count_answers(output: bytes) -> int:
    whole_lines = output.decode("utf-8", "replace").split("\n")[:-1]
    return sum(line.startswith(ANSWER_STARTS) for line in whole_lines)


def run_probe(arguments: List[str], probe: str, seconds: float) -> Outcome:
    """Run the probe in a fork, or in a new Python if LD_ variables would choose the driver's libraries."""
    is_linker_plain = not any(name.startswith("LD_") for name in os.environ)

    def work() -> None:
        if is_linker_plain:
            from . import nvml_probe

            nvml_probe.main(arguments)
            return
        argv = [sys.executable, "-I", "-S", "-", *arguments]
        status = subprocess.run(argv, input=probe.encode()).returncode
        if status < 0:
            _die_of_signal(-status)
        sys.exit(status)

    return listen(work, seconds)


def _die_of_signal(number: int) -> None:
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def _run_in_child(work: Callable[[], None], pipe: int) -> None:
    """Run `work` and exit. Close our files first: a stuck child would hold the journal's lock and SSH."""
    status = 1
    try:
        os.setsid()
        # It has a copy of our memory, with unmasked files, which a crash of NVML must not put in a core dump.
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))
        for ignored in IGNORED_SIGNALS:
            signal.signal(ignored, signal.SIG_DFL)
        for number, file in enumerate((os.open(os.devnull, os.O_RDONLY), pipe, pipe)):
            os.dup2(file, number)
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        os.environ.clear()
        os.environ.update(PATH=SYSTEM_PATH, LC_ALL="C")
        work()
        status = 0
    except SystemExit as reason:
        if isinstance(reason.code, int):
            status = reason.code
        else:
            os.write(2, f"{reason.code}\n".encode())
    except Exception as error:
        os.write(2, f"{error!r}\n".encode())
    finally:
        os._exit(status)


def listen(work: Callable[[], None], seconds: float) -> Outcome:
    """Run `work` in a child, and collect its output. It gets `seconds` anew for each answer and to end."""
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as pipe:
        try:
            child = os.fork()
            if not child:
                _run_in_child(work, writing)
        except OSError as error:
            return Outcome(127, "", f"no process could be started: {error.strerror}")
        finally:
            os.close(writing)
        output, answers, deadline = b"", 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            if not select.select([pipe], [], [], max(deadline - time.monotonic(), 0))[0]:
                break
            more = pipe.read(65536)
            if not more:
                break
            output += more
            if _count_answers(output) > answers:
                answers, deadline = _count_answers(output), time.monotonic() + seconds
    return Outcome(_wait_for_exit(child, deadline), output.decode("utf-8", "replace"), "")


def _wait_for_exit(child: int, deadline: float) -> Optional[int]:
    """Return the child's status as `subprocess` gives it, or kill it at the deadline and return None."""
    pause = 0.0005
    while True:
        has_ended, status = os.waitpid(child, os.WNOHANG)
        if has_ended:
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if time.monotonic() >= deadline:
            # No wait: a process stuck in a failed driver does not die even of SIGKILL.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
            return None
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
