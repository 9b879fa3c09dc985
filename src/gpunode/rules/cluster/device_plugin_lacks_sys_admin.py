from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR
from gpunode.rules.cluster.model import pod_runtime
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import ClusterFault, NodeRule

REMEDY = "Add SYS_ADMIN to securityContext.capabilities.add of the plugin's container."
FOR_MIG = "MIG_MONITOR_DEVICES in non privileged container"


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    if not node.wants_plugin or pod_facts.has_sys_admin(node.plugin.container):
        return
    said = f"The device plugin {node.plugin.name} has no SYS_ADMIN"
    if pod_facts.says(node.plugin.pod, FOR_MIG):
        yield ClusterFault(f"{said}, which the toolkit demands for NVIDIA_MIG_MONITOR_DEVICES.", REMEDY)
    elif node.plugin.needs_toolkit:
        accepted = pod_runtime.accepted(index, node)
        if not accepted.variable and not (accepted.mounts and node.plugin.asks_by_mount):
            yield ClusterFault(
                f"{said}, and {accepted.source} gives {ACCEPT_ENVVAR[0]} = false.",
                REMEDY,
                breaks="At the plugin's next start, the Node loses its GPUs." if node.advertised else None,
            )


RULE = NodeRule(
    id="device-plugin-lacks-sys-admin",
    severity="error",
    meaning="The toolkit takes `NVIDIA_VISIBLE_DEVICES` only from containers with SYS_ADMIN, and the device "
    "plugin, which gets NVML by that variable, has none.",
    breaks="The plugin cannot load NVML, so the Node offers no GPU.",
    sign="The plugin runs under the nvidia runtime and drops all capabilities, and the Node's `config.toml` "
    "has `accept-nvidia-visible-devices-envvar-when-unprivileged = false`.",
    remedy=REMEDY + " The chart does so for volume-mounts from 0.16.2 on, but not for the CDI strategies.",
    avoid="Accepting the variable from every container again: any pod can then take every GPU.",
    symptoms=("Incompatible strategy detected auto", "could not load NVML library", f"cannot set {FOR_MIG}"),
    hints=("volume-mounts",),
    explains=("gpu-not-advertised",),
    check=on_gpu_nodes(check),
)
