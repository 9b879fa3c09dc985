from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.kube.objects import name_of
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.onhost.verify.container_bundle import MOUNT_REQUEST
from gpunode.rules.cluster.model import pod_runtime
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import ClusterFault, NodeRule


def _cdi_is_off(node: GpuNode) -> bool:
    """Return whether nothing honours CDI requests. A toolkit in cdi mode reads the annotations itself."""
    toolkit = node.needs.toolkit
    if toolkit and toolkit.mode == "cdi" and "cdi-annotations" in node.settings.strategies:
        return False
    return node.needs.files.runtime == "containerd" and not node.needs.serves("cdi-cri")


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    if not node.wants_plugin:
        return
    strategies = node.settings.strategies
    said = f"The device plugin's strategy is {','.join(strategies)}"
    pods = tuple(map(name_of, node.gpu_pods))
    if "volume-mounts" not in strategies and node.settings.uses_cdi:
        if "envvar" not in strategies and _cdi_is_off(node):
            remedy = (
                "Set enable_cdi = true in containerd's CRI table, or give the plugin the strategy envvar."
            )
            yield ClusterFault(f"{said}, but CDI is off in containerd.", remedy, affects=pods)
        return
    # With volume-mounts among them, the plugin puts a path in the variable.
    strategy = "volume-mounts" if "volume-mounts" in strategies else "envvar"
    key = ACCEPT_MOUNTS if strategy == "volume-mounts" else ACCEPT_ENVVAR
    remedy = f"Set {key[0]} = true in the toolkit's config.toml, then make the GPU pods again."
    setting = f"gpu_device_list_strategy={strategy}"
    refused = [pod for pod in node.gpu_pods if pod_facts.says(pod, MOUNT_REQUEST)]
    if refused and not node.host and key == ACCEPT_MOUNTS:
        names = pod_facts.named(refused)
        evidence = f"{said}, but the toolkit took the mounts' directory for a GPU in {names}."
        yield ClusterFault(evidence, remedy, setting=setting, affects=pods)
        return
    accepted = pod_runtime.accepted(index, node)
    if accepted.mounts if key == ACCEPT_MOUNTS else accepted.variable:
        return
    if accepted.variable or not node.settings.uses_cdi:
        if accepted.is_operators:
            entry = f'{{name: {pod_runtime.variable_for(key)}, value: "true"}}'
            remedy, setting = f"In the GPU Operator's chart, set {entry} in toolkit.env.", ""
        yield ClusterFault(
            f"{said}, but {accepted.source} gives {key[0]} = false.",
            remedy,
            breaks="GPU pods fail to start." if accepted.variable else "GPU pods start without a GPU.",
            setting=setting,
            affects=pods,
        )


RULE = NodeRule(
    id="device-plugin-strategy-refused",
    severity="error",
    meaning="The device plugin's `deviceListStrategy` hands GPUs over in a way that a Node does not accept.",
    breaks="The Node advertises its GPUs, but the pods that are granted one start without it, or not at all.",
    sign="The plugin logs its `deviceListStrategy` at its start. Compare it with the two `accept-` keys in "
    "the Node's `config.toml`; a kind node has its own.",
    remedy="Apply with `gpu_device_list_strategy` set to the plugin's strategy. A CDI strategy needs CDI on "
    "in the engine.",
    avoid="Editing only the machine's file for a kind cluster: it governs the nodes, not their pods.",
    symptoms=(
        "/var/run/nvidia-container-devices: unknown device",
        '"nvidia-smi": executable file not found in $PATH',
    ),
    hints=("deviceListStrategy",),
    fixed="with `gpu_device_list_strategy`",
    explains=("gpu-pod-without-devices",),
    check=on_gpu_nodes(check),
)
