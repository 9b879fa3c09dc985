"""A snapshot as it may leave this process."""

import re
from typing import Any

from gpunode.onhost.secret_toml import SECRET_NUMBER
from gpunode.snapshot.model import Snapshot

_HASH = re.compile(r"sha256:[0-9a-f]{64}")


def shareable(snapshot: Snapshot) -> dict[str, Any]:
    """Without the files' hashes: with the masked text, a hash confirms a guess at a password.

    Only a plan that is applied needs them, and none is made from a saved snapshot.
    """
    return dict(_cleaned(snapshot.model_dump()))


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: None if key == "sha256" else _cleaned(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_cleaned(one) for one in value]
    if isinstance(value, str):
        # A bare number has no placeholder that would parse, but nothing is written back from here.
        return "sha256:" if _HASH.fullmatch(value) else SECRET_NUMBER.sub(r"\g<1>0", value)
    return value
