from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.rules.cluster.model import pod_runtime
from gpunode.rules.cluster.model.gpu_node import NO_HOST, GpuNode
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import ClusterFault, NodeRule
from gpunode.rules.rule import NotCheckedError


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    if not node.wants_plugin or not (plugin := node.plugin).needs_toolkit:
        return
    gets_toolkit = pod_runtime.gets_toolkit(index, node, plugin.pod)
    running = pod_runtime.containers_of(node, plugin.pod)
    has_toolkit_now = any(container.toolkit for container in running)
    is_unseen = node.host is not None and not running
    if node.advertised and node.plugins and not (gets_toolkit is False and (has_toolkit_now or is_unseen)):
        return  # It has found NVML, and will find it the same way again.
    if gets_toolkit:
        if running and not has_toolkit_now:
            yield ClusterFault(
                f"The device plugin {plugin.name} was started under runc, before nvidia became its runtime.",
                "Delete its pod, so that it is made again.",
            )
        return
    if not node.advertised:
        node.require_settled()
    remedy = pod_runtime.toolkit_remedy(index, node, "the plugin and the GPU pods")
    has_class = bool(pod_facts.class_of(plugin.pod["spec"]))
    if gets_toolkit is False:
        runs = "will next start" if has_toolkit_now or node.advertised or not node.plugins else "runs"
        yield ClusterFault(
            f"The device plugin {plugin.name} {runs} under runc: "
            f"{pod_runtime.why_runc(index, node, plugin.pod)}.",
            remedy,
            setting="" if has_class else "gpu_default_runtime=true",
        )
    elif not (node.host or has_class or plugin.is_starting) and pod_facts.phase(plugin.pod) == "Running":
        yield ClusterFault(
            f"The device plugin {plugin.name} names no RuntimeClass and has found no GPU, as happens under "
            "runc. Only the host can show its default runtime.",
            f"Give the host as TARGET to be sure. {remedy}",
            severity="warning",
            breaks="If it does run under runc, the plugin cannot load NVML and the Node offers no GPU.",
        )
    else:
        raise NotCheckedError("the runtime of the plugin's handler is unknown" if node.host else NO_HOST)


RULE = NodeRule(
    id="device-plugin-under-runc",
    severity="error",
    meaning="The device plugin's pod starts under plain runc, which gives it none of the driver's files.",
    breaks="The plugin cannot load NVML, so the Node offers no GPU.",
    sign="The plugin's pod has no `runtimeClassName`, and `crictl info` on the Node defaults to runc.",
    remedy="Set the chart's `runtimeClassName` to nvidia, or make nvidia the default and delete the pod.",
    avoid="`FAIL_ON_INIT_ERROR=false`: the pod then looks healthy, and still offers nothing.",
    symptoms=(
        "could not load NVML library",
        "Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND",
        "nvml init failed: ERROR_LIBRARY_NOT_FOUND",
        "Incompatible strategy detected auto",
        "invalid device discovery strategy",
    ),
    fixed="with `gpu_default_runtime=true`",
    explains=("gpu-not-advertised", "device-plugin-lacks-sys-admin"),
    check=on_gpu_nodes(check),
)
