"""How many devices a Node has, before the device plugin shares them."""

import re
from dataclasses import dataclass

from gpunode.rules.cluster.model.gpu_node import NO_HOST, GpuNode
from gpunode.rules.cluster.model.gpu_resources import GPU
from gpunode.rules.rule import NotCheckedError

MIG = "nvidia.com/mig-"
ANY_MIG = MIG + "*"  # A host's snapshot counts its instances, and does not name their profiles.
_COUNT_LABEL = re.compile(r"(nvidia\.com/(?:gpu|mig-.+))\.count")


@dataclass(frozen=True)
class Devices:
    counts: dict[str, int]  # By resource.
    is_from_host: bool


def devices(node: GpuNode, mig_strategy: str) -> Devices:
    driver = node.host.host.driver if node.host else None
    if driver and driver.nvml.answered:
        migs = [gpu.health.mig if gpu.health else None for gpu in driver.nvml.gpus]
        split = [mig.instances for mig in migs if mig and mig.enabled and mig_strategy != "none"]
        whole = len(migs) - len(split)
        counts = {GPU: whole + sum(split)} if mig_strategy == "single" else {GPU: whole, ANY_MIG: sum(split)}
        return Devices(counts, is_from_host=True)
    labelled = ((_COUNT_LABEL.fullmatch(key), value) for key, value in node.labels.items())
    counts = {found[1]: int(value) for found, value in labelled if found and value.isdecimal()}
    if mig_strategy == "mixed" and set(counts) - {GPU}:
        counts.pop(GPU, None)  # That label also counts the cards that are split.
    if not counts:
        lack = "NVML does not answer on its host" if node.host else NO_HOST
        raise NotCheckedError(f"the Node has no nvidia.com/gpu.count label, and {lack}")
    return Devices(counts, is_from_host=False)
