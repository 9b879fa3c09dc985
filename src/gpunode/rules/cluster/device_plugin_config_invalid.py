from collections.abc import Iterator

from gpunode.rules.cluster.model.device_plugin import CONFIG_LABEL
from gpunode.rules.cluster.model.device_plugin_config import BadConfigError
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import ClusterFault, NodeRule

REMEDY = f"Correct the plugin's settings, or the Node's label {CONFIG_LABEL}. Then delete the plugin's pod."


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    if not node.wants_plugin:
        return
    try:
        _ = [plugin.settings for plugin in (node.plugin, *node.known_plugins)]
    except BadConfigError as error:
        yield ClusterFault(f"The device plugin cannot start on its settings: {error}.", REMEDY)


RULE = NodeRule(
    id="device-plugin-config-invalid",
    severity="error",
    meaning="The config that a Node's device plugin is to use is missing, or has a value that it refuses.",
    breaks="The plugin does not start, now or the next time, so the Node offers no GPU.",
    sign="The log of the plugin's pod, or of its config manager, names the config or the value.",
    remedy=REMEDY,
    avoid="`replicas: 1` to turn sharing off: the plugin refuses it. Take the `sharing` key out.",
    symptoms=(
        "specified config * does not exist",
        "no config was set, no default was provided, and all fallbacks failed",
        "unable to finalize config",
        "number of replicas must be >= 2",
        "invalid --device-list-strategy option",
    ),
    explains=("gpu-not-advertised",),
    check=on_gpu_nodes(check),
)
