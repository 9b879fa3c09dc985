"""Writing files so that a power cut leaves the old one or the new one, with its owner and labels."""

import contextlib
import errno
import os
import stat
from typing import Any, Dict, List, Optional

from ..failure import Failure

Attributes = Dict[str, Any]

STAGED = ".gpunode-staged"
SIGNATURES = ("security.ima", "security.evm")  # These sign the old content.
ACL = "system.posix_acl_access"


def remove(path: str) -> None:
    if os.path.lexists(path):  # On a read-only file system, unlink fails even where there is no file.
        os.unlink(path)
        _sync_directory_of(path)


def remove_directory(path: str) -> None:
    os.rmdir(path)
    _sync_directory_of(path)


def rename(source: str, target: str) -> None:
    os.rename(source, target)
    _sync_directory_of(target)
    if os.path.dirname(source) != os.path.dirname(target):
        _sync_directory_of(source)


def _extended_names(path: str) -> List[str]:
    try:
        return os.listxattr(path) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []


def attributes_of(path: str) -> Attributes:
    """Return a file's owner, mode, and the extended attributes that hold SELinux labels and ACLs."""
    status = os.stat(path)
    names = [name for name in _extended_names(path) if name not in SIGNATURES]
    return {
        "owner": [status.st_uid, status.st_gid],
        "mode": stat.S_IMODE(status.st_mode),
        "extended": {name: os.getxattr(path, name).hex() for name in names},
    }


def _set_attributes(path: str, wanted: Attributes) -> None:
    given = attributes_of(path)
    if given["owner"] != wanted["owner"]:
        try:
            os.chown(path, *wanted["owner"])
        except PermissionError:
            raise Failure("only root can keep the file's owner and group") from None
    if ACL in given["extended"] and ACL not in wanted["extended"]:
        os.removexattr(path, ACL)  # Inherited from the directory.
    os.chmod(path, wanted["mode"])
    for name, value in wanted["extended"].items():
        if given["extended"].get(name) != value:
            os.setxattr(path, name, bytes.fromhex(value))


def write_new(path: str, content: bytes, mode: int, attributes: Optional[Attributes] = None) -> None:
    remove(path)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        if attributes:
            _set_attributes(path, attributes)
        else:
            os.chmod(path, mode)
        os.fsync(file.fileno())


def _sync_directory_of(path: str) -> None:
    descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directory(path: str, mode: int = 0o755) -> List[str]:
    """Make a directory and its missing parents, and return those that were made."""
    if os.path.isdir(path):
        return []
    parents = make_directory(os.path.dirname(path))
    os.mkdir(path, mode)
    _sync_directory_of(path)
    return [*parents, path]


def write_private(path: str, content: bytes) -> None:
    """Replace a file atomically with one that only its owner can read."""
    try:
        write_new(path + STAGED, content, 0o600)
        rename(path + STAGED, path)
    except OSError:
        with contextlib.suppress(OSError):
            remove(path + STAGED)
        raise
