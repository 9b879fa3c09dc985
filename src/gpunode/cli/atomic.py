"""Atomic writes: a reader sees all of a file or none of it."""

import os
import tempfile
from pathlib import Path

OWNER_ONLY = 0o600
STAGING_PREFIX = ".gpunode-"


def replace_file(path: Path, content: bytes, mode: int = OWNER_ONLY) -> None:
    """Replace a file atomically. A link at `path` is replaced, not followed."""
    descriptor, staged = tempfile.mkstemp(dir=path.parent, prefix=STAGING_PREFIX)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.chmod(staged, mode)
        os.replace(staged, path)
    finally:
        Path(staged).unlink(missing_ok=True)
