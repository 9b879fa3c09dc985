"""The parser of a host's reply or a saved snapshot, neither of which is trusted."""

import json
from typing import Any

from gpunode.errors import BadFileError
from gpunode.formats import limits

MAX_DOCUMENT_BYTES = 32 * 1024 * 1024
MAX_DOCUMENT_VALUES = 2_000_000
TOO_LARGE = f"larger than {MAX_DOCUMENT_BYTES >> 20} MiB, which is gpunode's limit"


def decode(data: bytes) -> dict[str, Any]:
    """Return the JSON object in `data`. Raise `ValueError` with the reason if it is bad or past a limit."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ValueError(TOO_LARGE)
    # Each value costs up to a hundred bytes of memory, so they are counted before they are built.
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
