from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.rules.driver import card_faults
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    if host.driver is None:
        return
    found, wanted = len(host.driver.nvml.gpus), host.settings.count
    if found != wanted and (wanted is not None or not found):
        expected = "" if wanted is None else f"gpu_count is {wanted}, but "
        aside = "".join(f"; {text}" for text in card_faults.set_aside(host))
        yield Fault(
            f"{expected}NVML finds {found}; the PCI bus has {len(host.driver.pci_gpus)}{aside}.",
            "Look for NVRM lines in `journalctl -k` and for cards bound to vfio-pci, or correct gpu_count.",
        )


RULE = Rule(
    id="gpu-count-mismatch",
    severity="error",
    meaning="NVML finds another number of GPUs than `gpu_count`, or none at all.",
    breaks="The host offers other GPUs than its workloads count on.",
    sign="`nvidia-smi -L` lists fewer cards than `lspci -k -d 10de:`, which shows the driver of each.",
    remedy="Give the missing cards back to the nvidia driver, or correct `gpu_count`.",
    avoid="Unbinding a card from vfio-pci without looking: a virtual machine may be using it.",
    symptoms=("No devices were found",),
    check=check,
    needs="nvml",
)
