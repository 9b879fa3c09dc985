from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.rules.cluster.model import gpu_workloads
from gpunode.rules.cluster.model.device_plugin import STARTING_SECONDS
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.gpu_resources import advertised, amounts
from gpunode.rules.cluster.model.index import CHECK_ERRORS, ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import ClusterFault, NodeRule
from gpunode.rules.rule import NotCheckedError


def _without_plugin(index: ClusterIndex, node: GpuNode) -> tuple[str, str]:
    said = "No pod of the device plugin is on it"
    try:
        sets = index.view.derived(gpu_workloads.plugin_sets)
    except CHECK_ERRORS:
        return f"{said}.", "Install the plugin, or look at the events of its DaemonSet."
    if not sets:
        return f"{said}, and there is no DaemonSet of it.", "Install it: see `gpunode cluster values`."
    reasons = [index.placement.narrowed(template.spec, frozenset([node.name]))[1] for template in sets]
    if all(reasons):
        remedy = "Label the Node, as `gpunode cluster apply` does, or change the DaemonSet."
        return f"The {sets[0]} passes it over: {reasons[0]}.", remedy
    return f"{said}, though the {sets[reasons.index('')]} allows one.", "Look at the events of the DaemonSet."


def _cause(index: ClusterIndex, node: GpuNode) -> tuple[str, str]:
    if not node.plugins:
        if pod_facts.age(node.object) < STARTING_SECONDS and index.has_autoscaler:
            raise NotCheckedError("the Node has only just joined")
        return _without_plugin(index, node)
    if errors := node.host_errors:
        return f"On its host, {errors[0].rule}: {errors[0].evidence}", errors[0].remedy
    pod = node.plugin.pod
    remedy = f"Read the plugin's log: `kubectl logs -n {node.plugin.namespace} POD --all-containers`."
    if problem := pod_facts.problem(pod):
        said = f"The device plugin {node.plugin.name} has {problem}."
    elif capacity := advertised(node.object, "capacity"):
        said = f"Its capacity is {amounts(capacity)}: the plugin has stopped, or has marked all unhealthy."
    elif node.plugin.is_starting:
        raise NotCheckedError("the device plugin has only just started")
    else:
        said = f"The device plugin {node.plugin.name} is {pod_facts.phase(pod)}."
    if not node.host and not pod_facts.class_of(pod["spec"]) and node.plugin.needs_toolkit:
        remedy += " It names no RuntimeClass, so it needs nvidia as the default runtime; a TARGET shows that."
    return said, remedy


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    if node.wants_plugin:
        if node.advertised and node.unsettled != "the Node is not Ready":
            return
        node.require_settled()
        cause, remedy = _cause(index, node)
        yield ClusterFault(f"The Node advertises no GPU, though {node.sign_of_gpus}. {cause}", remedy)


RULE = NodeRule(
    id="gpu-not-advertised",
    severity="error",
    meaning="A Node has NVIDIA GPUs, by its host or its labels, but offers none to the scheduler.",
    breaks="No pod that asks for a GPU is placed on it.",
    sign="`kubectl describe node` has no `nvidia.com/gpu` under Allocatable, or has 0.",
    remedy="See that a pod of the device plugin runs on the Node, and read its log.",
    avoid="Patching the Node's capacity by hand: pods are then placed there, and get no device.",
    symptoms=(
        "Insufficient nvidia.com/gpu",
        "No devices found. Waiting indefinitely",
        "no healthy devices present; cannot allocate unhealthy devices nvidia.com/gpu",
    ),
    explains=("gpu-request-unmet",),
    check=on_gpu_nodes(check),
)
