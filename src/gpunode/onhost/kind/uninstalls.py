"""Answers the two requests of an uninstall, for a host and its kind nodes."""

from ..collect import leftovers
from ..failure import Failure
from ..protocol import Reply, Request
from ..system import system_log
from ..system.tree import Tree
from . import every_node


def answer(tree: Tree, request: Request) -> Reply:
    """List the leftovers by kind node, with "" for the host, or remove the state. The host's goes last."""
    work = _forget if "forget" in request else _describe
    found = {}
    for name, reply in every_node.replies(tree, request, work):
        if "failure" in reply:
            raise Failure(f"in kind node {name}: {reply['failure']}")
        found.update(reply["leftovers"])
    found.update(work(tree, "")["leftovers"])
    if tree.live and "forget" in request:
        system_log.write(tree, request["forget"])
    return {"leftovers": found}


def _describe(tree: Tree, node: str) -> Reply:
    return {"leftovers": {node: leftovers.describe(tree)}}


def _forget(tree: Tree, node: str) -> Reply:
    leftovers.remove_state(tree)
    return {"leftovers": {}}
