"""The form of a snapshot that may be saved and shared."""

import re
from typing import Any

from gpunode.model.snapshot.model import Snapshot
from gpunode.onhost.redact.masking import PLACEHOLDER, placeholder, shown_urls

_HASH = re.compile(r"sha256:[0-9a-f]{64}")


def shareable(snapshot: Snapshot) -> dict[str, Any]:
    """Return the snapshot without hashes: with a file's masked text, its hash would confirm a password.

    Only a plan that is applied needs them, and none is made from a saved snapshot. The placeholders are
    numbered in their order, so two snapshots of an unchanged host have the same files.
    """
    numbers: dict[str, int] = {}

    def numbered(found: re.Match[str]) -> str:
        return placeholder(numbers.setdefault(found[0], len(numbers)), found[0].isdigit())

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {cleaned(key): None if key == "sha256" else cleaned(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [cleaned(item) for item in value]
        if isinstance(value, str):
            return "sha256:" if _HASH.fullmatch(value) else PLACEHOLDER.sub(numbered, value)
        return value

    document = dict(cleaned(snapshot.model_dump()))
    for source in document["base"]["sources"] if snapshot.base else []:
        source["url"] = source["url"] if "/gpunode-" in source["path"] else shown_urls(source["url"])
    return document
