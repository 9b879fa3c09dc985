"""The label that gives a Node its host's `gpu_time_slicing`, under gpunode's device plugin or a chart's."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpunode.cluster.setup.plugin import CONFIG_PREFIX, REPLICAS, Deployment, config_name, number_in
from gpunode.rules.cluster.model.device_plugin import CONFIG_LABEL, Plugin
from gpunode.rules.cluster.model.device_plugin_config import BadConfigError
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.gpu_resources import GPU
from gpunode.rules.rule import NotCheckedError

NO_ISOLATION = "Pods that share a GPU share its memory, and nothing isolates them."
RUNNING_PODS = "Pods that are running now may not count against the new number until they are replaced."


@dataclass(frozen=True)
class Labelling:
    labels: dict[str, str] = field(default_factory=dict)  # Only those that change.
    notices: list[str] = field(default_factory=list)
    obstacle: str = ""  # Why the Node cannot get its number.


def wanted_on(node: GpuNode) -> int | None:
    return node.host.host.settings.time_slicing if node.host and node.host.host.has_gpus else None


def numbers_in_use(nodes: Iterable[GpuNode]) -> frozenset[int]:
    """Return the numbers that Nodes are labelled with, inside TARGET or not, and those that they will be."""
    numbers = (number for node in nodes for number in (wanted_on(node), _labelled(node)))
    return frozenset(filter(None, numbers))


def excepted(nodes: Iterable[GpuNode], replicas: int) -> list[str]:
    """Return the Nodes that have a number of their own, other than this one."""
    return [node.name for node in nodes if (wanted_on(node) or _labelled(node) or replicas) != replicas]


def _labelled(node: GpuNode) -> int | None:
    return number_in(node.labels.get(REPLICAS, ""))


def plan(node: GpuNode, deployed: Deployment | None, has_other_plugin: bool) -> Labelling:
    """Choose the label. None is set before the plugin knows its value, or the Node would lose its GPUs."""
    replicas = wanted_on(node)
    if replicas is None or not node.wants_plugin:
        return Labelling()
    if deployed:
        return _under_our_plugin(node, replicas, deployed)
    if has_other_plugin:
        return _under_a_chart(node, replicas)
    notice = (
        "gpu_time_slicing has no effect yet, because the cluster has no device plugin. A Node gets its "
        "number when this command deploys one with --device-plugin, or runs after Helm has installed one."
    )
    return Labelling(notices=[notice])


def _under_our_plugin(node: GpuNode, replicas: int, deployed: Deployment) -> Labelling:
    if not deployed.serves(replicas):
        return Labelling(obstacle=f"the device plugin has no DaemonSet for gpu_time_slicing={replicas} yet")
    if _labelled(node) == replicas:
        return Labelling()
    is_new_number = replicas != (_labelled(node) or deployed.replicas)
    return Labelling({REPLICAS: str(replicas)}, _notices(node, replicas) if is_new_number else [])


def _under_a_chart(node: GpuNode, replicas: int) -> Labelling:
    name, chosen = config_name(replicas), node.labels.get(CONFIG_LABEL, "")
    try:
        if _replicas_with(node, chosen) == replicas:
            return Labelling()
        if chosen and not number_in(chosen, CONFIG_PREFIX):
            obstacle = (
                f"someone has labelled it {CONFIG_LABEL}={chosen}, which does not give "
                f"gpu_time_slicing={replicas}. Remove the label or the setting"
            )
        elif _replicas_with(node, name) == replicas:
            return Labelling({CONFIG_LABEL: name}, _notices(node, replicas))
        else:
            obstacle = (
                f"its device plugin has no config {name} for gpu_time_slicing={replicas}. "
                "Give Helm the values that `gpunode cluster values` prints, and then run this command again"
            )
    except NotCheckedError as gap:
        obstacle = f"gpunode cannot set gpu_time_slicing, because {gap}"
    return Labelling(obstacle=obstacle)


def _replicas_with(node: GpuNode, config: str) -> int | None:
    """Return the replicas that the Node's plugin would make under that label, or None if it would fail."""
    now = node.plugin
    then = Plugin(now.view, now.pod, now.container, {**node.labels, CONFIG_LABEL: config})
    try:
        return then.settings.sharing.replicas.get(GPU, 1)
    except BadConfigError:
        return None


def _notices(node: GpuNode, replicas: int) -> list[str]:
    restart = f"The device plugin restarts on each Node whose number of replicas changes. {RUNNING_PODS}"
    return ([restart] if node.plugins else []) + ([NO_ISOLATION] if replicas > 1 else [])
