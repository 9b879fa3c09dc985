"""Transports that need no host: a tree of files, and a saved snapshot."""

import json
from pathlib import Path
from typing import Any

from gpunode.errors import BadFileError, HostError
from gpunode.formats import limits
from gpunode.onhost import main
from gpunode.onhost.system.tree import Tree
from gpunode.transport.base import Transport

MAX_DOCUMENT_BYTES = 32 * 1024 * 1024
MAX_DOCUMENT_VALUES = 2_000_000
TOO_LARGE = f"larger than {MAX_DOCUMENT_BYTES >> 20} MiB, which is gpunode's limit"


class TreeTransport(Transport):
    """Answers requests in this process, from a tree of files."""

    is_live = False

    def __init__(self, root: Path) -> None:
        self._root = root

    def request(self, request: dict[str, Any]) -> dict[str, Any]:
        return main.answer(Tree(str(self._root)), json.loads(json.dumps(request)), probe="")


class SavedTransport(Transport):
    """Answers every request with one saved snapshot."""

    is_live = False

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document

    def request(self, request: dict[str, Any]) -> dict[str, Any]:
        return {"snapshot": self._document, "saved": True}


def read_snapshot_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_DOCUMENT_BYTES + 1))
    except OSError as error:
        raise HostError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise HostError(f"{path} is not a gpunode snapshot: {error}") from None


def decode(data: bytes) -> dict[str, Any]:
    """A host's reply or a saved snapshot, neither of them trusted. Raises `ValueError` with the reason."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ValueError(TOO_LARGE)
    # Each costs up to a hundred bytes of memory, so they are counted before they are built.
    if sum(map(data.count, (b",", b"[", b"{"))) > MAX_DOCUMENT_VALUES:
        raise ValueError(f"more than {MAX_DOCUMENT_VALUES} values, which is gpunode's limit")
    try:
        document = json.loads(data, parse_int=_integer)
        limits.check_depth(document)
    except (RecursionError, BadFileError):
        raise ValueError(limits.TOO_DEEP) from None
    if not isinstance(document, dict):
        raise ValueError("not a JSON object")
    return document


def _integer(digits: str) -> int:
    if len(digits) > len(str(2**64)):
        raise ValueError("a number does not fit in 64 bits")
    return int(digits)
