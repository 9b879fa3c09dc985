"""The id of a run: when it began by the controller's clock, and a random part."""

import secrets
from datetime import datetime, timezone

from gpunode.formats import typed

CHOICES = ("last", "each", "all")
_TIME = "%Y%m%d-%H%M%S"


def new() -> str:
    return f"{datetime.now(timezone.utc):{_TIME}}-{secrets.token_hex(3)}"


def time_of(run_id: str) -> float | None:
    """Return when the run began, or None for what older journals have in place of an id."""
    try:
        return datetime.strptime(run_id.rpartition("-")[0], _TIME).replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def to_revert(value: object) -> str:
    """Validate `gpu_revert`."""
    if (choice := typed.one_of(value, CHOICES)) not in CHOICES:
        raise ValueError("should be 'last', 'each' or 'all'")
    return str(choice)
