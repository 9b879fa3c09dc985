"""Brings the host's Python into a kind node, which has none to make a test container of."""

import contextlib
import ctypes
import os
from typing import Iterator, List, Tuple

from ..failure import Failure
from ..verify import container_bundle
from ..verify import directories as check_directories

OPEN_TREE, MOVE_MOUNT = 428, 429  # The same on x86-64 and Arm.
AT_FDCWD, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = -100, 1, 4
CLONE_NEWNS, MS_REC, MS_PRIVATE = 0x20000, 0x4000, 0x40000

Mounts = List[
    Tuple[int, bool, str]
]  # A descriptor, whether it is a directory, and its place in the container.


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def take() -> Mounts:
    """On the host: each file as a mount that belongs to no namespace. None before Linux 5.2."""
    libc, flags = ctypes.CDLL(None, use_errno=True), OPEN_TREE_CLONE | os.O_CLOEXEC
    try:
        # Or the copies would share what is later mounted and unmounted with the host's own.
        _checked(libc.unshare(CLONE_NEWNS))
        _checked(libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None))
        return [
            (
                _checked(libc.syscall(OPEN_TREE, AT_FDCWD, os.fsencode(path), flags)),
                os.path.isdir(path),
                place,
            )
            for path, place in container_bundle.python_files()
        ]
    except (OSError, Failure):
        return []


@contextlib.contextmanager
def put(mounts: Mounts) -> Iterator[None]:
    """In the node: mounts them where its containerd sees them, until the block ends."""
    container_bundle.lent = []
    if not mounts:
        yield
        return
    libc, directory = ctypes.CDLL(None, use_errno=True), check_directories.make()
    try:
        _checked(libc.mount(b"tmpfs", os.fsencode(directory), b"tmpfs", ctypes.c_ulong(0), b"mode=755"))
        for number, (mount, is_directory, place) in enumerate(mounts):
            path = os.path.join(directory, str(number))
            if is_directory:
                os.mkdir(path)
            else:
                open(path, "wb").close()
            _checked(
                libc.syscall(MOVE_MOUNT, mount, b"", AT_FDCWD, os.fsencode(path), MOVE_MOUNT_F_EMPTY_PATH)
            )
            container_bundle.lent.append((path, place))
        yield
    finally:
        check_directories.clear(directory)
