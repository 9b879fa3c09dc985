"""A host's files, seen from `/` or from a directory that no link may lead out of."""

import errno
import fnmatch
import os
import re
import stat
from itertools import islice
from typing import Dict, List, Optional

from ..encoding import lossy_text
from ..redact.masking import PLACEHOLDER

MAX_FILE_BYTES = 4 * 1024 * 1024
PIECE_BYTES = 64 * 1024  # Under /proc/sys, Linux fails a read of 4 MiB or more with ENOMEM.
MAX_MATCHES = 10000
# Linux's own limits.
MAX_LINKS = 40
MAX_PATH_BYTES = 4096


def is_pattern(path: str) -> bool:
    return "*" in path


def is_same_file(path: str, other_path: str) -> bool:
    try:
        return os.path.samefile(path, other_path)
    except OSError:
        return False


def _check_name(path: str) -> None:
    """Raise `OSError` if the path is unusable. Paths come out of files, so they may be any text at all."""
    try:
        name = os.fsencode(path)
    except UnicodeError:
        raise OSError(errno.EINVAL, "its name cannot be encoded in this locale", path) from None
    if len(name) > MAX_PATH_BYTES:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), path[:80])
    if b"\0" in name:
        raise OSError(errno.EINVAL, "its name contains a NUL byte", path)
    if PLACEHOLDER.search(path):
        raise OSError(errno.EINVAL, "part of its name was masked as a secret", path)


class Tree:
    def __init__(self, root: str = "") -> None:
        self.live = not root
        self.root = os.path.realpath(root).rstrip("/") if root else ""

    def resolve(self, path: str) -> str:
        """Return `path` with every link followed, as a process chrooted here would see it."""
        return self._walk(path, [])

    def trail(self, path: str) -> List[str]:
        """Return every directory and link on the way to `path`, and where it ends."""
        passed: List[str] = []
        self._walk(path, passed)
        return [name[len(self.root) :] for name in passed]

    def _walk(self, path: str, passed: List[str]) -> str:
        _check_name(path)
        done: List[str] = []
        remaining = path.split("/")
        links = 0
        while remaining:
            part = remaining.pop(0)
            if part == "..":
                done = done[:-1]
            elif part not in ("", "."):
                here = "/".join([self.root, *done, part])
                passed.append(here)
                target = self._target_of(here)
                if target is None:
                    done.append(part)
                    continue
                links += 1
                if links > MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                if target.startswith("/"):
                    done = []
                remaining = target.split("/") + remaining
        return "/" + "/".join(done)

    def _target_of(self, located: str) -> Optional[str]:
        return os.readlink(located) if os.path.islink(located) else None

    def locate(self, path: str, follow: bool = True) -> str:
        """Return the name to give the operating system. Without `follow`, a link names itself."""
        if follow:
            return self.root + self.resolve(path)
        _check_name(path)
        if os.path.basename(path) == "..":  # Joined as it is, it would name the directory above the root.
            return self.locate(path)
        return os.path.join(self.locate(os.path.dirname(path)), os.path.basename(path))

    def status(self, path: str) -> Optional[os.stat_result]:
        """Return the status of what the path leads to, or None if that is absent or out of reach."""
        try:
            return os.stat(self.locate(path))
        except OSError:
            return None

    def exists(self, path: str) -> bool:
        return self.status(path) is not None

    def read(self, path: str) -> bytes:
        located = self.locate(path)
        if not stat.S_ISREG(os.stat(located).st_mode):
            raise OSError(errno.EINVAL, "not a regular file", path)
        with open(located, "rb") as file:
            pieces = iter(lambda: file.read(PIECE_BYTES), b"")
            content = b"".join(islice(pieces, MAX_FILE_BYTES // PIECE_BYTES + 1))
        if len(content) > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, f"larger than {MAX_FILE_BYTES >> 20} MiB", path)
        return content

    def text_or_empty(self, path: str) -> str:
        try:
            return lossy_text(self.read(path))
        except OSError:
            return ""

    def glob(self, pattern: str) -> List[str]:
        """Return the sorted matches. As in Go, which the engines use, `*` also matches a leading dot."""
        _check_name(pattern)
        found = [""]
        for part in filter(None, pattern.split("/")):
            if re.search(r"[*?\[]", part):
                part = part.replace("[^", "[!")
                found = [
                    directory + "/" + name
                    for directory in found
                    for name in self._names(directory)
                    if fnmatch.fnmatchcase(name, part)
                ]
            else:
                found = [directory + "/" + part for directory in found]
            if len(found) > MAX_MATCHES:
                raise OSError(errno.E2BIG, f"it matches more than {MAX_MATCHES} names", pattern)
        return [path for path in found if os.path.lexists(self.locate(path, follow=False))]

    def glob_or_empty(self, pattern: str) -> List[str]:
        try:
            return self.glob(pattern)
        except OSError:
            return []

    def _names(self, directory: str) -> List[str]:
        try:
            return sorted(os.listdir(self.locate(directory or "/")))
        except (FileNotFoundError, NotADirectoryError):
            return []


class LinksReadOnce(Tree):
    """The live host with its links cached for one snapshot, whose paths mostly share their directories."""

    def __init__(self) -> None:
        super().__init__()
        self._targets: Dict[str, Optional[str]] = {}

    def _target_of(self, located: str) -> Optional[str]:
        if located not in self._targets:
            self._targets[located] = super()._target_of(located)
        return self._targets[located]
