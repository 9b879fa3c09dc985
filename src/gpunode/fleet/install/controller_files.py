"""The files that a host gets from the controller."""

import hashlib
import os
from functools import cache
from pathlib import Path

from gpunode.errors import HostError
from gpunode.fleet.install import sources
from gpunode.onhost.change import openpgp
from gpunode.plan.bootstrap.actions import Fetch

CHUNK_BYTES = 8 << 20
MOST_MIB = 8  # Of a key, or of a list of checksums.


def path_of(source: str) -> Path:
    return Path(os.path.expanduser(source))  # Path's own raises for a user that does not exist.


def unreadable(source: str, error: OSError) -> HostError:
    return HostError(f"{source} cannot be read on the controller: {error.strerror}")


def _small_file(source: str) -> bytes:
    try:
        with path_of(source).open("rb") as file:
            content = file.read((MOST_MIB << 20) + 1)
    except OSError as error:
        raise unreadable(source, error) from None
    if len(content) > MOST_MIB << 20:
        raise HostError(f"{source} is larger than {MOST_MIB} MiB, so it is no key and no list of checksums")
    return content


def text_of(source: str) -> str:
    return _small_file(source).decode(errors="replace")


@cache  # A fleet shares its files. The host checks again what reaches it.
def _sha256_of(source: str) -> str:
    if os.path.exists(path_of(source)) and not os.path.isfile(path_of(source)):
        raise HostError(f"{source} is not a regular file on the controller")  # It might never end.
    digest = hashlib.sha256()
    try:
        with path_of(source).open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
    except OSError as error:
        raise unreadable(source, error) from None
    return digest.hexdigest()


def check(action: Fetch) -> None:
    """Raises `HostError` for what is sure to fail, so that it is known before any change."""
    wanted = action.sha256.lower()
    if action.checksums and not wanted and not sources.is_url(action.checksums):
        wanted = sources.checksum_in(text_of(action.checksums), action)
    if not sources.is_url(action.source):
        found = _sha256_of(action.source)
        if wanted and found != wanted:
            raise HostError(f"{action.source} has the SHA-256 checksum {found}, not {wanted}")
        if action.fingerprints:
            _check_key(action)


def _check_key(action: Fetch) -> None:
    try:
        openpgp.check(_small_file(action.source), action.fingerprints)
    except ValueError as error:
        raise HostError(f"{action.source} cannot be trusted: {error}") from None
