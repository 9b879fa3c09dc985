from collections.abc import Iterator

from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule

REMEDY = "Name the host's cluster with --kubeconfig or --context, or leave the host out with --limit."


def check(view: ClusterView) -> Iterator[ClusterFault]:
    for name, reason in view.joined.unmatched.items():
        yield ClusterFault(f"The host {name} is no Node of this cluster: {reason.rstrip('.')}", REMEDY)


RULE = ClusterRule(
    id="host-not-in-cluster",
    severity="warning",
    meaning="A host of TARGET is none of the cluster's Nodes, by its system UUID.",
    breaks="Nothing that the host says is held against the cluster.",
    sign="`kubectl describe nodes` has no System UUID like the host's `/sys/class/dmi/id/product_uuid`.",
    remedy=REMEDY,
    avoid="Going by the name: two clusters can each have a Node of that name.",
    check=check,
)
