"""The cache: folders that are built once, named for their inputs, and never changed afterwards.

Running nodes have these folders mounted, so a changed input makes a new folder beside the old one.
"""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def cache_root() -> Path:
    return Path(os.environ.get("GPUNODE_LAB_CACHE") or "/var/cache/gpunode-lab").resolve()


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Exclude every other process that asks for the same name."""
    path = cache_root() / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, inputs: Sequence[str | Path], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills. A string input counts as itself, a path as the files under it."""
    folder = cache_root() / f"{name}-{digest(inputs)}"
    if folder.exists():
        return folder
    with locked(name):
        if not folder.exists():
            print(f"lab: building {name}", file=sys.stderr)
            partial = cache_root() / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            with public_umask():
                partial.mkdir()
                build(partial)
            partial.rename(folder)
    return folder


@contextmanager
def public_umask() -> Iterator[None]:
    """A node's own users must be able to read its files, whatever the caller's umask is."""
    previous = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous)


def digest(inputs: Sequence[str | Path]) -> str:
    hashed = hashlib.sha256()
    for item in inputs:
        if isinstance(item, str):
            hashed.update(item.encode() + b"\0")
            continue
        for file in sorted(path for path in (item, *item.rglob("*")) if path.is_file()):
            hashed.update(file.name.encode() + b"\0" + file.read_bytes())
    return hashed.hexdigest()[:12]
