from collections import defaultdict
from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.kube.errors import RefusedError
from gpunode.model.engine import NVIDIA, NVIDIA_CDI, is_nvidia
from gpunode.rules.cluster.model import gpu_workloads, pod_runtime
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.gpu_resources import plugin_container
from gpunode.rules.cluster.model.index import index_of
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import ClusterFault, ClusterRule, Outcome, Unchecked


def _needs_a_class(node: GpuNode) -> bool:
    """Return whether the Node has the toolkit's handler, but gives it only to pods that name it."""
    live = node.engine.live if node.engine else None
    if not live or NVIDIA not in live.handlers or not node.wants_plugin:
        return False
    return pod_runtime.is_plain(node, live.default) and not pod_runtime.may_use_cdi(node)


def check(view: ClusterView) -> Iterator[Outcome]:
    index = index_of(view)
    classes, users = index.handlers_by_class, defaultdict(list)
    try:
        for workload in gpu_workloads.all_workloads(view):
            name = pod_facts.class_of(workload.spec)
            if name and name not in classes and gpu_workloads.is_nvidias(workload.spec):
                users[name].append(workload)
    except RefusedError as refusal:
        yield Unchecked(str(refusal))
    needy = [] if users or any(map(is_nvidia, classes.values())) else index.gpu_nodes.values()
    if names := [node.name for node in needy if _needs_a_class(node)]:
        yield ClusterFault(
            f"No RuntimeClass has the handler {NVIDIA}, nor is it the default on {pod_facts.some(names)}.",
            "Create it with `gpunode cluster apply`, and name it in the GPU pods.",
            severity="warning",
            breaks="No pod can ask for NVIDIA's runtime there, so none gets the driver's files.",
        )
    for name, workloads in users.items():
        plugins = [workload.spec for workload in workloads if plugin_container(workload.spec)]
        silenced = (index.placement.narrowed(spec, frozenset(index.gpu_nodes))[0] for spec in plugins)
        usable = [existing for existing, handler in classes.items() if handler.startswith(NVIDIA)]
        is_idle = all(workload.is_idle for workload in workloads)
        later = "Nothing while those workloads want no pod. Their next pod will be refused."
        remedy = "Create it with `gpunode cluster apply`." if name in (NVIDIA, NVIDIA_CDI) else "Create it."
        yield ClusterFault(
            f"There is no RuntimeClass {name}, which is named by {pod_facts.some(map(str, workloads))}.",
            remedy + (f" Or name one that exists: {pod_facts.some(usable)}." if usable else ""),
            severity="warning" if is_idle else None,
            affects=("", *frozenset().union(*silenced)) if plugins else (),
            breaks=later if is_idle else None,
        )


RULE = ClusterRule(
    id="runtime-class-missing",
    severity="error",
    meaning="A GPU workload or the device plugin names a RuntimeClass that does not exist, or needs one.",
    breaks="The API server refuses its new pods, so there is not even a Pending one to look at.",
    sign="`kubectl get runtimeclass` lacks the name, and the controller has a `FailedCreate` event.",
    remedy="Create the RuntimeClass with `gpunode cluster apply`, or name one that exists.",
    avoid="Dropping `runtimeClassName` where nvidia is not the default: the pod then starts without its GPU.",
    symptoms=("pod rejected: RuntimeClass * not found", 'RuntimeClass "nvidia" not found'),
    fixed="by `gpunode cluster apply`",
    explains=("gpu-not-advertised", "gpu-nodes-not-found"),
    check=check,
)
