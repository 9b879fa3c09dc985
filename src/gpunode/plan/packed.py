"""A plan that waits for its wave, without the snapshot and parsed files that are most of its memory."""

import json
import zlib

from gpunode.model.host_state import HostState
from gpunode.model.snapshot.model import Snapshot
from gpunode.plan.changes.change_set import ChangeSet
from gpunode.plan.plan import Plan


class PackedPlan:
    """The changes and the snapshot as compressed JSON. The snapshot and the settings give the host back."""

    def __init__(self, plan: Plan) -> None:
        self._snapshot = zlib.compress(json.dumps(plan.host.snapshot.model_dump()).encode(), 1)
        self._changes = zlib.compress(plan.changes.to_json().encode(), 1)
        self._settings, self._is_saved = plan.host.settings, plan.host.snapshot.is_saved
        self._findings, self._not_checked = plan.findings, plan.not_checked
        self._kind_nodes = {name: PackedPlan(node) for name, node in plan.kind_nodes.items()}

    def plan(self) -> Plan:
        document = json.loads(zlib.decompress(self._snapshot))
        host = HostState(Snapshot.model_validate({**document, "is_saved": self._is_saved}), self._settings)
        changes = ChangeSet.from_json(zlib.decompress(self._changes))
        kind_nodes = {name: node.plan() for name, node in self._kind_nodes.items()}
        return Plan(host, self._findings, self._not_checked, changes, kind_nodes)
