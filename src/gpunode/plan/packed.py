"""A plan that waits for its wave. Its parsed files and its snapshot are most of its memory."""

import dataclasses
import pickle
import zlib
from typing import cast

from gpunode.model.node import HostState
from gpunode.plan.plan import Plan


class PackedPlan:
    """Keeps the work as it is, and the snapshot packed: a node is a function of that and the settings."""

    def __init__(self, plan: Plan) -> None:
        self._snapshot = zlib.compress(pickle.dumps(plan.host.snapshot), 1)
        self._settings = plan.host.settings
        self._guests = {name: PackedPlan(guest) for name, guest in plan.kind_nodes.items()}
        self._work = dataclasses.replace(plan, host=cast(HostState, None), kind_nodes={})

    def plan(self) -> Plan:
        host = HostState(pickle.loads(zlib.decompress(self._snapshot)), self._settings)
        guests = {name: guest.plan() for name, guest in self._guests.items()}
        return dataclasses.replace(self._work, host=host, kind_nodes=guests)
