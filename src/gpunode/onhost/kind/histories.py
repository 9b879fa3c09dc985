"""Answers a request for the history of a host and its kind nodes."""

from ..journal import journal, listing
from ..protocol import Reply, Request
from ..system.tree import Tree
from . import every_node


def answer(tree: Tree, request: Request) -> Reply:
    """Return the histories, the host's first."""
    histories = _own(tree, "")["histories"]
    for name, reply in every_node.replies(tree, request, _own):
        histories += reply.get("histories", [{"node": name, "entries": [], "damage": [reply.get("failure")]}])
    return {"histories": histories}


def _own(tree: Tree, node: str) -> Reply:
    entries, damage = listing.read(tree, journal.read(tree))
    return {"histories": [{"node": node, "entries": entries, "damage": damage}]}
