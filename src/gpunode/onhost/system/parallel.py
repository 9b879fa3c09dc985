"""Parallel jobs, each in a process that finishes its work even if this process is killed."""

import contextlib
import json
import os
import signal
from typing import Any, Callable, List, Tuple


def results(jobs: List[Callable[[], Any]]) -> List[Any]:
    """Run the jobs, and return each one's result through JSON, or None for a job that died."""
    started = [_start_job(job) for job in jobs]
    found = []
    for child, pipe in started:
        with open(pipe, "rb") as file:
            output = file.read()
        found.append(json.loads(output.decode()) if os.waitpid(child, 0)[1] == 0 else None)
    return found


def _start_job(job: Callable[[], Any]) -> Tuple[int, int]:
    reading, writing = os.pipe()
    child = os.fork()
    if child:
        os.close(writing)
        return child, reading
    status = 1
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, lambda *_: None)
        _close_all_but(writing)
        output = json.dumps(job()).encode()
        with open(writing, "wb") as file:
            file.write(output)
        status = 0
    finally:
        os._exit(status)


def _close_all_but(kept: int) -> None:
    """Close the other descriptors, or a job that outlives this run would hold its lock and SSH session."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor != kept:
            with contextlib.suppress(OSError):  # The listing's own.
                os.close(descriptor)
