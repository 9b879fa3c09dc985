from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

from gpunode.kube import pod_facts
from gpunode.rules.cluster.model.device_plugin_config import SHARED, Sharing
from gpunode.rules.cluster.model.gpu_node import ANY_MIG, MIG, GpuNode
from gpunode.rules.cluster.model.gpu_resources import GPU, advertised, amounts
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster_rule import ClusterFault, NodeRule
from gpunode.rules.rule import NotCheckedError

RESTART = (
    "Delete the plugin's pod on this Node: it counts the GPUs and reads its ConfigMap only as it starts."
)


def _unhealthy(node: GpuNode, lost: Counter[str]) -> ClusterFault:
    causes = ", ".join(dict.fromkeys(error.rule for error in node.host_errors))
    return ClusterFault(
        f"The device plugin has marked {amounts(lost)} unhealthy, which leaves {amounts(node.advertised)}.",
        (f"Fix {causes} on the host." if causes else "Look for an Xid with `gpunode doctor`.")
        + f" {RESTART}",
    )


def _agrees(offered: Counter[str], counts: dict[str, int], sharing: Sharing) -> bool:
    behind: dict[str, Fraction] = dict.fromkeys(counts, Fraction())
    for name, count in offered.items():
        resource = name.removesuffix(SHARED)
        if name != sharing.name_for(resource):
            return False
        kind = ANY_MIG if ANY_MIG in counts and resource.startswith(MIG) else resource
        if kind in behind:
            behind[kind] += Fraction(count, sharing.replicas.get(resource, 1))
    return behind == counts


def _may_have_two_models(node: GpuNode, counts: dict[str, int], sharing: Sharing) -> bool:
    """Return whether the Node may have two GPU models, of which feature discovery counts only one."""
    replicas, offered = sharing.replicas.get(GPU, 1), node.advertised[sharing.name_for(GPU)]
    is_current = node.labels.get(f"{GPU}.replicas", "1") == str(replicas)
    return is_current and GPU in counts and offered % replicas == 0 and offered > counts[GPU] * replicas


def _uneven(node: GpuNode) -> Iterator[ClusterFault]:
    """Yield a fault for a count that no replicas explain. That needs no knowledge of the plugin's config."""
    devices = node.devices("mixed")
    cards, offered = +Counter(devices.counts), node.advertised[GPU] + node.advertised[GPU + SHARED]
    replicas = node.labels.get(f"{GPU}.replicas", "")
    if set(cards) != {GPU} or not offered or not (devices.is_from_host or replicas.isdecimal()):
        return
    is_wrong = offered != cards[GPU] * int(replicas) if replicas.isdecimal() else offered % cards[GPU] != 0
    if is_wrong:
        why = f"with {replicas} replicas of each by its label" if replicas else "and no sharing gives that"
        yield ClusterFault(
            f"The Node advertises {amounts(node.advertised)}. But it has {amounts(cards)}, {why}.",
            RESTART,
            severity="warning",
            breaks="If the number is stale, pods wait for idle GPUs or share ones that were meant to "
            "be theirs alone.",
        )


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    if not node.advertised:
        return
    node.require_settled()
    if lost := advertised(node.object, "capacity") - node.advertised:
        yield _unhealthy(node, lost)
        return
    if not node.known_plugins:
        with suppress(NotCheckedError):
            yield from _uneven(node)
    container, settings = node.plugin.container, node.settings
    if "device-plugin" not in container.get("image", ""):
        raise NotCheckedError("the device plugin's image is not NVIDIA's, so it may count in its own way")
    if pod_facts.variables(container).get("NVIDIA_VISIBLE_DEVICES", "all") not in ("all", "void"):
        raise NotCheckedError("the device plugin is shown only some of the GPUs")
    devices, sharing = node.devices(settings.mig_strategy), settings.sharing
    if _agrees(node.advertised, devices.counts, sharing):
        return
    if not devices.is_from_host and _may_have_two_models(node, devices.counts, sharing):
        raise NotCheckedError("the Node has more GPUs than its label counts, as one with two models does")
    expected = {
        sharing.name_for(name): count * sharing.replicas.get(name, 1)
        for name, count in devices.counts.items()
        if count
    }
    shared = ", ".join(f"{count} replicas of each {name}" for name, count in sharing.replicas.items())
    found = "NVML finds" if devices.is_from_host else "its labels count"
    config = f"the plugin's config asks for {shared}: {amounts(expected)}" if shared else "none is shared"
    if_stale = "Nothing if only the label is stale. Otherwise pods wait for idle GPUs, or share them."
    yield ClusterFault(
        f"The Node advertises {amounts(node.advertised)}. But {found} {amounts(+Counter(devices.counts))}, "
        f"and {config}.",
        RESTART,
        severity=None if devices.is_from_host else "warning",  # A label may be the stale one.
        breaks=None if devices.is_from_host else if_stale,
    )


RULE = NodeRule(
    id="advertised-gpus-wrong",
    severity="error",
    meaning="A Node advertises another number of GPUs than its cards, MIG instances and replicas come to.",
    breaks="Pods wait for GPUs that lie idle, or share ones that were meant to be theirs alone.",
    sign="Allocatable in `kubectl describe node` is not the count of `nvidia-smi -L` times the replicas.",
    remedy=RESTART + " If it has marked a GPU unhealthy, look for an Xid first.",
    avoid="Raising the replicas to make up the number: they are shares of the same cards.",
    symptoms=("marking device as unhealthy", "device marked unhealthy"),
    check=on_gpu_nodes(check),
)
