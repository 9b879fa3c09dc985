"""Brings the host's Python into a kind node, which has none to make a test container of."""

import contextlib
import ctypes
import os
from typing import Iterator, List, Tuple

from ..failure import Failure
from ..verify import container_bundle, directories

OPEN_TREE, MOVE_MOUNT = 428, 429  # The same on x86-64 and Arm.
AT_FDCWD, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = -100, 1, 4
CLONE_NEWNS, MS_REC, MS_PRIVATE = 0x20000, 0x4000, 0x40000

# For each: a descriptor, whether it is a directory, and its place in the container.
Mounts = List[Tuple[int, bool, str]]


def checked(result: int) -> int:
    """Return the result of a call into libc, or raise its error."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def take() -> Mounts:
    """On the host, return each file as a mount that belongs to no namespace. Before Linux 5.2, none."""
    libc, flags = ctypes.CDLL(None, use_errno=True), OPEN_TREE_CLONE | os.O_CLOEXEC
    try:
        # Or the copies would share what is later mounted and unmounted with the host's own.
        checked(libc.unshare(CLONE_NEWNS))
        checked(libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None))
        mounts = []
        for path, place in container_bundle.python_files():
            mount = checked(libc.syscall(OPEN_TREE, AT_FDCWD, os.fsencode(path), flags))
            mounts.append((mount, os.path.isdir(path), place))
        return mounts
    except (OSError, Failure):
        return []


@contextlib.contextmanager
def put(mounts: Mounts) -> Iterator[None]:
    """In the node, attach the mounts where its containerd sees them, until the block ends."""
    container_bundle.host_files = []
    if not mounts:
        yield
        return
    libc, directory = ctypes.CDLL(None, use_errno=True), directories.make()
    try:
        checked(libc.mount(b"tmpfs", os.fsencode(directory), b"tmpfs", ctypes.c_ulong(0), b"mode=755"))
        for number, (mount, is_directory, place) in enumerate(mounts):
            path = os.path.join(directory, str(number))
            if is_directory:
                os.mkdir(path)
            else:
                open(path, "wb").close()
            target = os.fsencode(path)
            checked(libc.syscall(MOVE_MOUNT, mount, b"", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH))
            container_bundle.host_files.append((path, place))
        yield
    finally:
        directories.clear(directory)
