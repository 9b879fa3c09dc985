from collections.abc import Iterator

from gpunode.kube import pod_facts
from gpunode.kube.objects import name_of
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.onhost.verify.container_bundle import MOUNT_REQUEST
from gpunode.rules.cluster.model import pod_runtime
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import ClusterFault, NodeRule, SettingFix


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
    said = f"The device plugin uses deviceListStrategy {','.join(strategies)}"
    pods = tuple(map(name_of, node.gpu_pods))
    if "volume-mounts" not in strategies and node.settings.uses_cdi:
        if "envvar" not in strategies and _cdi_is_off(node):
            remedy = (
                "Set enable_cdi = true in the CRI table of containerd's config, and then restart containerd."
            )
            yield ClusterFault(f"{said}, but CDI is off in containerd.", remedy, affects=pods)
        return
    # With volume-mounts among them, the plugin puts a path in the variable.
    strategy = "volume-mounts" if "volume-mounts" in strategies else "envvar"
    key = ACCEPT_MOUNTS if strategy == "volume-mounts" else ACCEPT_ENVVAR
    remedy = f"Set {key[0]} = true in the toolkit's config.toml, and then recreate the GPU pods."
    fix: SettingFix | None = SettingFix(
        f"gpu_device_list_strategy={strategy}",
        change=f"set {key[0]} = true",
        follow_up="recreate the GPU pods",
        is_in_target=node.host is not None,
    )
    refused = [pod for pod in node.gpu_pods if pod_facts.says(pod, MOUNT_REQUEST)]
    if refused and not node.host and key == ACCEPT_MOUNTS:
        names = pod_facts.named(refused)
        evidence = (
            f"{said}, but the toolkit does not accept it. "
            f"The toolkit mistook {MOUNT_REQUEST} for the name of a GPU in {names}."
        )
        yield ClusterFault(evidence, remedy, setting_fix=fix, affects=pods)
        return
    accepted = pod_runtime.accepted(index, node)
    if accepted.mounts if key == ACCEPT_MOUNTS else accepted.variable:
        return
    if accepted.variable or not node.settings.uses_cdi:
        if accepted.is_operators:
            entry = f'{{name: {pod_runtime.variable_for(key)}, value: "true"}}'
            remedy, fix = f"Add {entry} to toolkit.env in the Helm values of the GPU Operator.", None
        yield ClusterFault(
            f"{said}, but the toolkit does not accept it, because {key[0]} is false in {accepted.source}.",
            remedy,
            breaks="GPU pods fail to start." if accepted.variable else "GPU pods start without a GPU.",
            setting_fix=fix,
            affects=pods,
        )


RULE = NodeRule(
    id="device-plugin-strategy-refused",
    severity="error",
    meaning="The device plugin uses a `deviceListStrategy` that a Node does not accept.",
    breaks="The Node advertises its GPUs, but GPU pods start without a GPU or fail to start.",
    sign="The plugin logs its `deviceListStrategy` when it starts. Compare it with the two `accept-` keys "
    "in the Node's `config.toml`. A kind node has its own copy of that file.",
    remedy="Run `gpunode apply --data gpu_device_list_strategy=STRATEGY` with the strategy that the plugin "
    "uses. For a CDI strategy, turn CDI on in the container engine, or switch the plugin to envvar.",
    avoid="Editing only the host's `config.toml` for a kind cluster. "
    "That file applies to the kind nodes, not to their pods.",
    symptoms=(
        "/var/run/nvidia-container-devices: unknown device",
        '"nvidia-smi": executable file not found in $PATH',
    ),
    hints=("deviceListStrategy",),
    fixed="with `gpu_device_list_strategy`",
    explains=("gpu-pod-without-devices",),
    check=on_gpu_nodes(check),
)
