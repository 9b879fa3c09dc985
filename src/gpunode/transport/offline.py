"""The ways to put a request to `onhost`, other than through pyinfra, and to read its answer."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpunode.errors import BadFileError, HostError
from gpunode.formats import limits
from gpunode.onhost import main
from gpunode.onhost.system.tree import Tree

Channel = Callable[[dict[str, Any]], dict[str, Any]]

MAX_DOCUMENT_BYTES = 32 * 1024 * 1024
MAX_DOCUMENT_VALUES = 2_000_000
TOO_LARGE = f"larger than {MAX_DOCUMENT_BYTES >> 20} MiB, which is gpunode's limit"


def tree_channel(root: Path) -> Channel:
    """Files only, in this process."""
    return lambda request: main.answer(Tree(str(root)), json.loads(json.dumps(request)), probe="")


def saved_channel(document: dict[str, Any]) -> Channel:
    return lambda request: {"snapshot": document, "saved": True}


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
