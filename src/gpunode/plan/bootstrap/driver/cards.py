"""The cards of a host that is to be bootstrapped."""

from gpunode.model.gpu.card_kinds import COHERENT
from gpunode.model.gpu.generations import TOO_OLD, Generation, of_device
from gpunode.model.snapshot.base import Base, PciDevice

# The T4, T4G and A10G, for which a cloud's own images load the proprietary modules.
_PROPRIETARY_IN_CLOUD = {"aws": (0x1EB8, 0x1EB4, 0x2237), "azure": (0x1EB8,)}


def generation(card: PciDevice) -> Generation:
    return of_device(card.device)


def keeps_for_virtual_machines(owner: str) -> bool:
    return "vfio" in owner or owner in ("pci-stub", "pciback")


def of_host(base: Base) -> list[PciDevice]:
    """Return the GPUs that are not reserved for virtual machines."""
    return [card for card in base.gpus if not keeps_for_virtual_machines(card.owner)]


def to_drive(base: Base) -> list[PciDevice]:
    """Return the cards that decide the driver. A very old card beside newer ones is only for the console."""
    return [card for card in of_host(base) if generation(card) is not TOO_OLD]


def does_cloud_choose_proprietary(base: Base) -> bool:
    return all(card.device in _PROPRIETARY_IN_CLOUD.get(base.cloud, ()) for card in to_drive(base))


def are_coherent(base: Base) -> bool:
    """Return whether there is a GH200, GB200 or GB300, whose memory the kernel can take as a NUMA node."""
    return any(card.device in COHERENT for card in to_drive(base))


def has_nvlink5(base: Base) -> bool:
    """Return whether the host manages NVLink 5 switches. A GB200's are in trays that manage themselves."""
    return base.has_nvlink5 and not all(card.device in COHERENT for card in base.gpus)


def has_switches(base: Base) -> bool:
    return has_nvlink5(base) or any(not keeps_for_virtual_machines(switch.owner) for switch in base.switches)


def named(cards: list[PciDevice]) -> str:
    kinds: dict[str, list[str]] = {}
    for card in cards:
        kinds.setdefault(f"{generation(card).name}, 10de:{card.device:04x}", []).append(card.address)
    listed = " and ".join(f"{', '.join(addresses)} ({kind})" for kind, addresses in kinds.items())
    return f"{'GPU' if len(cards) == 1 else 'GPUs'} {listed}"
