"""A snapshot as it may leave this process."""

import re
from typing import Any

from gpunode.snapshot.model import Snapshot

_HASH = re.compile(r"sha256:[0-9a-f]{64}")


def shareable(snapshot: Snapshot) -> dict[str, Any]:
    """Without the files' hashes: with the masked text, a hash confirms a guess at a password.

    Only a plan that is applied needs them, and none is made from a saved snapshot.
    """
    return dict(_without_hashes(snapshot.model_dump()))


def _without_hashes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: None if key == "sha256" else _without_hashes(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_without_hashes(one) for one in value]
    return "sha256:" if isinstance(value, str) and _HASH.fullmatch(value) else value
