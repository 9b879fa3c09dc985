"""A builder as the driver's stages should see it: with the cards that its image is for."""

from gpunode.formats import card_names
from gpunode.model.gpu import card_kinds
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import PciDevice


def with_its_cards(host: HostState) -> HostState:
    """Return the host with the cards of `gpu_image_gpus` in place of its own, and any switches they need."""
    cards = [PciDevice(address=name, device=card_names.device_of(name)) for name in host.settings.image_gpus]
    hardware = {
        "gpus": cards,
        "switches": [card for card in cards if card.device in card_kinds.ON_NVSWITCHES],
        "has_nvlink5": any(card.device in card_kinds.ON_NVLINK5 for card in cards),
    }
    base = host.snapshot.system.model_copy(update=hardware)
    return HostState(host.snapshot.model_copy(update={"base": base}), host.settings)
