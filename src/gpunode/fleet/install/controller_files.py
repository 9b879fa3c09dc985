"""The files that a host gets from the controller, and how to tell them from its downloads."""

import contextlib
import hashlib
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import BinaryIO

from gpunode.errors import HostError
from gpunode.onhost.change import openpgp
from gpunode.plan.bootstrap.actions import Fetch

CHUNK_BYTES = 8 << 20
MAX_MIB = 8  # The limit for a key or a list of checksums.


def is_url(source: str) -> bool:
    return bool(re.match(r"(?i)[a-z]+://", source))


def checksum_in(listing: str, action: Fetch) -> str:
    name = posixpath.basename(action.source)
    line = re.search(rf"(?m)^([0-9a-fA-F]{{64}}) [ *](?:\./)?{re.escape(name)}\r?$", listing)
    if not line:
        raise HostError(f"{action.checksums} has no checksum for {name}")
    return line[1].lower()


@contextlib.contextmanager
def opened(source: str) -> Iterator[BinaryIO]:
    """Open a file on the controller. An `OSError` within the block becomes a `HostError`."""
    try:
        with _path_of(source).open("rb") as file:
            yield file
    except OSError as error:
        raise HostError(f"{source} cannot be read on the controller: {error.strerror}") from None


def _path_of(source: str) -> Path:
    return Path(os.path.expanduser(source))  # Path.expanduser raises for a user that does not exist.


def _small_file(source: str) -> bytes:
    with opened(source) as file:
        content = file.read((MAX_MIB << 20) + 1)
    if len(content) > MAX_MIB << 20:
        raise HostError(
            f"{source} is larger than {MAX_MIB} MiB, which is too large for a key or a list of checksums"
        )
    return content


def text_of(source: str) -> str:
    return _small_file(source).decode(errors="replace")


@cache  # A fleet shares its files. The host checks again what reaches it.
def _sha256_of(source: str) -> str:
    if os.path.exists(path := _path_of(source)) and not os.path.isfile(path):
        raise HostError(f"{source} is not a regular file on the controller")  # Reading it might never end.
    digest = hashlib.sha256()
    with opened(source) as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def check(action: Fetch) -> None:
    """Raise `HostError` if the fetch is sure to fail, so that this is known before any change."""
    wanted = action.sha256.lower()
    if action.checksums and not wanted and not is_url(action.checksums):
        wanted = checksum_in(text_of(action.checksums), action)
    if not is_url(action.source):
        found = _sha256_of(action.source)
        if wanted and found != wanted:
            raise HostError(f"{action.source} has the SHA-256 checksum {found}, not {wanted}")
        if action.fingerprints:
            try:
                openpgp.check(_small_file(action.source), action.fingerprints)
            except ValueError as error:
                raise HostError(f"{action.source} cannot be trusted: {error}") from None
