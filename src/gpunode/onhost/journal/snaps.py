"""Follows a snap's refresh, which copies its data and gpunode's changes to a new revision's directory."""

import re
from typing import Any, Dict

from ..system.tree import Tree

_CURRENT = re.compile(r"(/var/snap/[^/]+/)current/")


def follow_refreshes(tree: Tree, entry: Dict[str, Any]) -> None:
    """Point a journal's entry at the copy that its name now leads to."""
    named = _CURRENT.match(entry["named"])
    if not named:
        return
    snap, current = tree.resolve(named.group(1)), tree.resolve(named.group())
    revision = re.compile("^" + re.escape(snap) + r"/x?\d+(?=/)")
    if not revision.match(current + "/"):
        return  # The snap is disabled or gone.

    def moved(path: str) -> str:
        return revision.sub(lambda _: current, path)

    entry.update(
        path=moved(entry["path"]),
        scratch=moved(entry["scratch"]),
        new_folders=[moved(directory) for directory in entry["new_folders"]],
    )
