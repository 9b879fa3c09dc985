"""Answers a request for the history of a host and its kind nodes. It takes no snapshot, and asks no NVML."""

from functools import partial

from ..collect.reader import Reader
from ..containers import kind_nodes
from ..failure import Failure
from ..journal import journal, listing
from ..protocol import Reply, Request
from ..system.tree import Tree
from . import namespaces


def answer(tree: Tree, request: Request) -> Reply:
    """Return the histories, the host's first. The request's reads need only lead to Docker's socket."""
    histories = _own(tree, "")["histories"]
    if tree.live and "guests" in request:
        reader = Reader(tree, [])
        for group in request["reads"]:
            reader.read_group(dict(group))
        for node in kind_nodes.find(reader.found["sockets"]):
            try:
                reply = namespaces.call_inside(node["pid"], partial(_own, tree, node["name"]), False)
            except Failure as error:
                reply = {"failure": str(error)}
            unread = {"node": node["name"], "entries": [], "damage": [reply.get("failure")]}
            histories += reply.get("histories", [unread])
    return {"histories": histories}


def _own(tree: Tree, node: str) -> Reply:
    entries, damage = listing.read(tree, journal.read(tree))
    return {"histories": [{"node": node, "entries": entries, "damage": damage}]}
