from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.model.engine import NVIDIA
from gpunode.rules.cluster.model import pod_runtime
from gpunode.rules.cluster.model.index import index_of
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule
from gpunode.rules.rule import NotCheckedError

REMEDY = "Check that this is the right cluster. If so, give the GPU hosts as TARGET."


def check(view: ClusterView) -> Iterator[ClusterFault]:
    index = index_of(view)
    if index.gpu_nodes:
        return
    if index.has_autoscaler:
        raise NotCheckedError("there is no GPU Node, and an autoscaler may have scaled them to zero")
    evidence = "No Node advertises a GPU or has a label that shows one."
    if plugins := [plugin.pod for node in index.nodes.values() for plugin in node.plugins]:
        evidence += f" The device plugin has found none: {pod_facts.named(plugins)}."
    if likely := [name for name, node in index.nodes.items() if NVIDIA in (pod_runtime.handlers(node) or ())]:
        evidence += f" The nvidia handler is on {pod_facts.some(likely)}."
    yield ClusterFault(evidence, REMEDY)


RULE = ClusterRule(
    id="gpu-nodes-not-found",
    severity="warning",
    meaning="Nothing in the cluster shows which Nodes have GPUs, or that any has.",
    breaks="No Node was checked, and no pod can get a GPU.",
    sign="`kubectl describe nodes` has no `nvidia.com/` anywhere.",
    remedy=REMEDY,
    avoid="Taking a Running device plugin for proof: it also runs where it finds no GPU.",
    check=check,
)
