"""The matching of examined hosts to the cluster's Nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpunode.kube.nodes import ClusterError, ClusterNode, match
from gpunode.model.host_state import HostState
from gpunode.rules.rule import Finding


@dataclass(frozen=True)
class ExaminedHost:
    name: str  # The inventory's, or a kind node's own.
    host: HostState
    findings: list[Finding]
    kind_host: "ExaminedHost | None" = None  # The machine that a kind node runs on.


@dataclass(frozen=True)
class Joined:
    by_node: dict[str, ExaminedHost] = field(default_factory=dict)
    unmatched: dict[str, str] = field(default_factory=dict)  # Why each of these hosts has no Node.


def join(nodes: list[ClusterNode], hosts: Iterable[ExaminedHost]) -> Joined:
    joined, names = Joined(), {node.name for node in nodes}
    for host in hosts:
        snapshot = host.host.snapshot
        try:
            # kind names a Node for its container, and all of them have the machine's boot id.
            if host.kind_host and host.name in names:
                joined.by_node[host.name] = host
            else:
                boot_id = snapshot.boot_id.partition("/")[0]
                joined.by_node[match(nodes, snapshot.system_uuid, boot_id).name] = host
        except ClusterError as error:
            joined.unmatched[host.name] = str(error)
    return joined
