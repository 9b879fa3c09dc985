"""Does the same work on a host's kind nodes as on the host. It takes no snapshot, and asks no NVML."""

from functools import partial
from typing import Callable, Iterator, Tuple

from ..collect.reader import Reader
from ..containers import kind_nodes
from ..failure import Failure
from ..protocol import Reply, Request
from ..system.tree import Tree
from . import namespaces


def replies(tree: Tree, request: Request, work: Callable[[Tree, str], Reply]) -> Iterator[Tuple[str, Reply]]:
    """Yield each node's name with its reply. The request's reads need only lead to Docker's socket."""
    if tree.live and "guests" in request:
        reader = Reader(tree, [])
        for group in request["reads"]:
            reader.read_group(dict(group))
        for node in kind_nodes.find(reader.found["sockets"]):
            try:
                reply = namespaces.call_inside(node["pid"], partial(work, tree, node["name"]), False)
            except Failure as error:
                reply = {"failure": str(error)}
            yield node["name"], reply
