"""The id of a run: when it began by the controller's clock, and a random part."""

import re
import secrets
from datetime import datetime, timezone

from gpunode.formats import typed
from gpunode.onhost.journal.history import CHOICES, OLD_ID, RUN_ID

EXAMPLE = "20270101-094102-ab12cd"
_TIME = "%Y%m%d-%H%M%S"


def new() -> str:
    return f"{datetime.now(timezone.utc):{_TIME}}-{secrets.token_hex(3)}"


def time_of(run_id: str) -> float | None:
    """Return when the run began, or None for what older journals have in place of an id."""
    try:
        return datetime.strptime(run_id.rpartition("-")[0], _TIME).replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def parse(value: object) -> str | None:
    """Return the id that `value` spells, or None. A report ends a sentence with one, so a dot may follow."""
    text = str(value).strip().removesuffix(".").lower()
    return text if re.fullmatch(f"{RUN_ID}|{OLD_ID}", text) else None


def to_revert(value: object) -> str:
    """Validate `gpu_revert`."""
    if named := parse(value):
        return named
    if (choice := typed.one_of(value, CHOICES)) not in CHOICES:
        raise ValueError(f"should be 'last', 'each' or 'all', or the id of a run, such as {EXAMPLE}")
    return str(choice)
