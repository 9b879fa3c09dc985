"""A running container's files, seen from the host. They are a stranger's: no link leads out of them."""

import errno
import os
import re
import stat
from typing import Dict, List, Tuple

from .processes import mounts_of
from .tree import MAX_FILE_BYTES, MAX_LINKS

O_PATH = 0o10000000  # A Python built on an old C library lacks the name.
MAX_NAMES = 10000
# A look at these can wait for ever on a server.
REMOTE = re.compile(r"nfs4?|cifs|smb3|ceph|lustre|gpfs|beegfs|wekafs|9p|autofs|fuse(blk|\..*)?")


class ContainerRoot:
    """Every method raises `OSError` where it cannot look."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.mounts = mounts_of(pid)
        self._remote = {one.place for one in self.mounts if REMOTE.fullmatch(one.kind)}

    def _open(self, path: str) -> int:
        """One name at a time, so that a link which is swapped in meanwhile is not followed either."""
        held = [os.open("/proc/{}/root".format(self.pid), O_PATH)]
        done: List[str] = []
        remaining, links = path.split("/"), 0
        try:
            while remaining:
                name = remaining.pop(0)
                if name in ("", ".") or (name == ".." and not done):
                    continue
                if name == "..":
                    os.close(held.pop())
                    done.pop()
                    continue
                if "/".join(["", *done, name]) in self._remote:
                    raise OSError(errno.EREMOTE, "it is on a network file system", path)
                held.append(os.open(name, O_PATH | os.O_NOFOLLOW, dir_fd=held[-1]))
                done.append(name)
                if stat.S_ISLNK(os.fstat(held[-1]).st_mode):
                    links += 1
                    if links > MAX_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                    target = os.readlink("", dir_fd=held[-1])
                    remaining = (
                        [".."] * (len(done) if target[0] == "/" else 1) + target.split("/") + remaining
                    )
            return held.pop()
        finally:
            for descriptor in held:
                os.close(descriptor)

    def stat(self, path: str) -> os.stat_result:
        descriptor = self._open(path)
        try:
            return os.fstat(descriptor)
        finally:
            os.close(descriptor)

    def matches(self, directory: str, pattern: str) -> List[Tuple[str, os.stat_result]]:
        """Names in a directory, each with what it leads to. Empty if there is no such directory."""
        try:
            descriptor = self._open(directory)
        except (FileNotFoundError, NotADirectoryError):
            return []
        try:
            names = os.listdir("/proc/self/fd/{}".format(descriptor))
        except NotADirectoryError:
            return []
        finally:
            os.close(descriptor)
        found = []
        for name in sorted(filter(re.compile(pattern).fullmatch, names))[:MAX_NAMES]:
            try:
                found.append((name, self.stat(directory + "/" + name)))
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    raise
        return found

    def content(self, path: str) -> bytes:
        """Empty unless it is a regular file: to open a device is to use it."""
        try:
            descriptor = self._open(path)
        except (FileNotFoundError, NotADirectoryError):
            return b""
        try:
            status = os.fstat(descriptor)
            # Files of /proc have no size, and some of them block or are emptied by a read.
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                return b""
            with open("/proc/self/fd/{}".format(descriptor), "rb") as file:
                return file.read(min(status.st_size, MAX_FILE_BYTES))
        finally:
            os.close(descriptor)

    def gpu_devices(self) -> Dict[str, Tuple[int, int]]:
        return {
            "/dev/" + name: (os.major(status.st_rdev), os.minor(status.st_rdev))
            for name, status in self.matches("/dev", r"nvidia[a-z0-9-]*")
            if stat.S_ISCHR(status.st_mode)
        }


def has_gpu_devices(pid: int) -> bool:
    """Asked of every container, so the common answer costs one listing of a directory that is no link."""
    try:
        descriptor = os.open("/proc/{}/root/dev".format(pid), os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        return any(name.startswith("nvidia") for name in os.listdir(descriptor))
    except OSError:
        return False
    finally:
        os.close(descriptor)
