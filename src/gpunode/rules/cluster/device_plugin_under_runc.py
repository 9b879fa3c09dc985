from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.rules.cluster.model import pod_runtime
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import NO_HOST, READ_HOSTS, ClusterFault, NodeRule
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
                f'The device plugin {plugin.name} still runs under runc, because it started before "nvidia" '
                "became its runtime.",
                f"A pod keeps the runtime that it started with, so {node.plugin_restart}.",
            )
        return
    if not node.advertised:
        node.require_settled()
    remedy = pod_runtime.toolkit_remedy(
        index, node, "the pod templates of the device plugin and the GPU workloads"
    )
    has_class = bool(pod_facts.class_of(plugin.pod["spec"]))
    if gets_toolkit is False:
        runs = "will next start" if has_toolkit_now or node.advertised or not node.plugins else "runs"
        yield ClusterFault(
            f"The device plugin {plugin.name} {runs} under runc, because "
            f"{pod_runtime.why_runc(index, node, plugin.pod)}.",
            remedy,
            setting_fix=None if has_class else pod_runtime.default_runtime_fix(node, node.plugin_restart),
        )
    elif not (node.host or has_class or plugin.is_starting) and pod_facts.phase(plugin.pod) == "Running":
        yield ClusterFault(
            f"The device plugin {plugin.name} may be running under runc. It names no RuntimeClass and has "
            "found no GPU. gpunode cannot see the Node's default runtime without reading its host.",
            f"{READ_HOSTS}, to see the default runtime.",
            severity="warning",
            breaks="If the device plugin runs under runc, it cannot load NVML and the Node advertises no "
            "GPU.",
        )
    else:
        raise NotCheckedError(
            "gpunode cannot tell which runtime starts the device plugin" if node.host else NO_HOST
        )


RULE = NodeRule(
    id="device-plugin-under-runc",
    severity="error",
    meaning="The device plugin starts under plain runc, so it gets none of the driver's files.",
    breaks="The device plugin cannot load NVML, so the Node advertises no GPU.",
    sign="The plugin's pod has no `runtimeClassName`, and `crictl info` on the Node shows runc as the "
    "default runtime.",
    remedy="Set `runtimeClassName: nvidia` in the plugin's Helm values. "
    'Or make "nvidia" the default runtime, and then delete the plugin\'s pod.',
    avoid="Setting `FAIL_ON_INIT_ERROR=false`. "
    "The pod then looks healthy, but the Node still advertises no GPU.",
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
