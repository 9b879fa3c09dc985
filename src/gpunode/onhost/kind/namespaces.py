"""Runs a function inside a container, with this Python: the container needs none."""

import contextlib
import ctypes
import json
import os
import sys
from typing import Callable

from .. import late_imports
from ..failure import Failure, describe
from ..protocol import Reply
from ..system.processes import read_proc
from . import host_python

KINDS = ("cgroup", "ipc", "uts", "net", "pid", "mnt")


def call_inside(pid: int, work: Callable[[], Reply], with_python: bool) -> Reply:
    """Run `work` in the container of `pid`, and return its reply. Raise `Failure` if there is none.

    `with_python` lends the container the files that a test container is made of.
    """
    late_imports.load_all()
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            _answer(writing, pid, work, with_python)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        output = pipe.read()
    os.waitpid(child, 0)
    try:
        reply: Reply = json.loads(output.decode())
    except ValueError:
        raise Failure("gpunode's process in the kind node was killed", "unknown") from None
    if "cannot_enter" in reply:
        raise Failure("gpunode cannot enter the kind node: " + reply["cannot_enter"])
    return reply


def _answer(pipe: int, pid: int, work: Callable[[], Reply], with_python: bool) -> None:
    try:
        python = host_python.take() if with_python else []
        _enter(pid)
        grandchild = os.fork()  # Only a child is in the new PID namespace.
    except Exception as error:
        reply: Reply = {"cannot_enter": describe(error)}
    else:
        if grandchild:
            os.waitpid(grandchild, 0)
            return
        try:
            with host_python.put(python):
                reply = work()
        except Exception as error:
            reply = {"failure": describe(error), "outcome": "unknown"}
    with open(pipe, "wb") as file:
        file.write(json.dumps(reply).encode())


def _enter(pid: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    theirs = [
        os.open(path, os.O_RDONLY)
        for path in (f"/proc/{pid}/ns/{kind}" for kind in KINDS)
        if os.path.exists(path) or not path.endswith("cgroup")
    ]
    _join_cgroups(pid)
    open(os.devnull).close()  # Loads what text files need, while our library can still be reached.
    sys.path[:] = []
    for namespace in theirs:
        host_python.checked(libc.setns(namespace, 0))
    os.chdir("/")


def _join_cgroups(pid: int) -> None:
    """Join the container's cgroups, as `docker exec` does. From outside, runc could not use them."""
    for line in read_proc(pid, "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for mount in [controllers.replace("name=", "")] if controllers else ["", "unified"]:
            with contextlib.suppress(OSError):
                members = os.open(f"/sys/fs/cgroup/{mount}{path}/cgroup.procs", os.O_WRONLY)
                try:
                    os.write(members, b"0")
                finally:
                    os.close(members)
