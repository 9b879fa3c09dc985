"""Keeps NVML from changing the host as it starts. Part of the probe."""

import contextlib
import ctypes
import os
import stat
from typing import Any, Dict, Sequence, Tuple

CLONE_NEWNS, MS_REC, MS_SLAVE, MNT_DETACH = 0x20000, 0x4000, 0x80000, 2
PR_CAPBSET_DROP, CAP_SYS_MODULE = 24, 16


def _copy_of_dev() -> Dict[str, Tuple[os.stat_result, str]]:
    """Return the character devices and links in /dev, with any target, but for mounts such as pts."""
    found = {}
    for directory, directories, files in os.walk("/dev"):
        for path in (os.path.join(directory, name) for name in directories + files):
            with contextlib.suppress(OSError):  # It has just gone.
                is_link = os.path.islink(path)
                # A driver's node may be a link into a driver root.
                status = os.stat(path) if path.startswith("/dev/nvidia") else os.lstat(path)
                if is_link or stat.S_ISCHR(status.st_mode):
                    found[path] = status, "" if stat.S_ISCHR(status.st_mode) else os.readlink(path)
        directories[:] = [name for name in directories if name not in ("pts", "shm", "mqueue", "hugepages")]
    return found


def _make_node(path: str, number: int, owner: Sequence[int], mode: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.mknod(path, stat.S_IFCHR, number)
    os.chown(path, owner[0], owner[1])
    os.chmod(path, mode)


def use_private_dev(more_nodes: Sequence[Dict[str, Any]] = ()) -> bool:
    """Switch to a copy of /dev, where NVML may make its nodes and links. Return whether that worked."""
    libc = ctypes.CDLL(None)
    # It would also load modules, through nvidia-modprobe.
    libc.prctl(PR_CAPBSET_DROP, *map(ctypes.c_ulong, (CAP_SYS_MODULE, 0, 0, 0)))
    entries = _copy_of_dev()
    if (
        libc.unshare(CLONE_NEWNS)
        or libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC | MS_SLAVE), None)
        or libc.mount(b"tmpfs", b"/dev", b"tmpfs", ctypes.c_ulong(0), b"mode=755")
    ):
        return False  # We are in a container ourselves, so the GPUs' nodes must exist already.
    try:
        for node in more_nodes:
            entries.pop(node["path"], None)
            _make_node(node["path"], os.makedev(node["major"], node["minor"]), node["owner"], node["mode"])
        for path, (status, target) in entries.items():
            if target:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.symlink(target, path)
                continue
            try:
                _make_node(path, status.st_rdev, (status.st_uid, status.st_gid), stat.S_IMODE(status.st_mode))
            except OSError:  # A cgroup may forbid us some, which matters only if NVML needs them.
                if path.startswith(("/dev/nvidia", "/dev/null")):
                    raise
    except OSError:
        libc.umount2(b"/dev", MNT_DETACH)
        return False
    return True
