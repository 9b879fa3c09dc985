from collections.abc import Iterator

from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule

REMEDY = "Select the host's cluster with --kubeconfig or --context."


def check(view: ClusterView) -> Iterator[ClusterFault]:
    for name, reason in view.joined.unmatched.items():
        yield ClusterFault(f"The host {name} matches no Node of this cluster: {reason.rstrip('.')}", REMEDY)


RULE = ClusterRule(
    id="host-not-in-cluster",
    severity="warning",
    meaning="A host in TARGET does not match any Node of the cluster by its system UUID.",
    breaks="gpunode cannot compare this host with the cluster, so it may miss faults.",
    sign="No System UUID in `kubectl describe nodes` equals the host's `/sys/class/dmi/id/product_uuid`.",
    remedy=f"{REMEDY} If the host is not meant to be a Node, leave it out with --limit.",
    avoid="Matching hosts to Nodes by name. Two clusters can each have a Node with the same name.",
    check=check,
)
