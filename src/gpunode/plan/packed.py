"""A plan that waits for its wave. Its parsed files and its snapshot are most of its memory."""

import dataclasses
import pickle
import zlib
from typing import cast

from gpunode.model.node import Node
from gpunode.plan.plan import Plan


class Shelved:
    """Keeps the work as it is, and the snapshot packed: a node is a function of that and the settings."""

    def __init__(self, plan: Plan) -> None:
        self._snapshot = zlib.compress(pickle.dumps(plan.node.snapshot), 1)
        self._settings = plan.node.settings
        self._guests = {name: Shelved(guest) for name, guest in plan.guests.items()}
        self._work = dataclasses.replace(plan, node=cast(Node, None), guests={})

    def plan(self) -> Plan:
        node = Node(pickle.loads(zlib.decompress(self._snapshot)), self._settings)
        guests = {name: guest.plan() for name, guest in self._guests.items()}
        return dataclasses.replace(self._work, node=node, guests=guests)
