"""JSON objects as Go reads them into a struct, which is how dockerd reads daemon.json."""

from typing import Any, Dict, List, Tuple


class Pairs(List[Tuple[str, Any]]):
    """An object with its repeated keys: the `object_pairs_hook` for what `merged` takes."""


def merged(pairs: Pairs) -> Dict[str, Any]:
    """Return the object as a dict. A repeated key's last value wins, but top-level objects add up."""
    document: Dict[str, Any] = {}
    for name, written in pairs:
        value = _plain(written)
        adds_up = isinstance(document.get(name), dict) and isinstance(value, dict)
        document[name] = {**document[name], **value} if adds_up else value
    return document


def _plain(value: Any) -> Any:
    if isinstance(value, Pairs):
        return {name: _plain(item) for name, item in value}
    return [_plain(item) for item in value] if isinstance(value, list) else value
