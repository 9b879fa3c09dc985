"""The names by which `gpu_image_gpus` says which cards an image is for."""

import re
from typing import Any

from gpunode.formats import typed

# One PCI device id of each. Where a card also comes for NVSwitch boards, it is the id of that form.
DEVICES = {
    "p4": 0x1BB3,
    "p40": 0x1B38,
    "p100": 0x15F8,
    "v100": 0x1DB4,
    "t4": 0x1EB8,
    "t4g": 0x1EB4,
    "a10": 0x2236,
    "a10g": 0x2237,
    "a16": 0x25B6,
    "a30": 0x20B7,
    "a40": 0x2235,
    "a100": 0x20B0,
    "l4": 0x27B8,
    "l40": 0x26B5,
    "l40s": 0x26B9,
    "h100": 0x2330,
    "h200": 0x2335,
    "gh200": 0x2342,
    "b200": 0x2901,
    "gb200": 0x2941,
    "b300": 0x3182,
    "gb300": 0x31C2,
    "rtx-pro-6000": 0x2BB5,
}


def checked(value: Any) -> tuple[str, ...]:
    """Return each card as a name of `DEVICES` or as `10de:xxxx`. A bare id is refused: b200 is both."""
    given = typed.names(value)
    names = [typed.one_of(name, DEVICES).lower() for name in given] if isinstance(given, tuple) else [value]
    for name in names:
        if not (isinstance(name, str) and (name in DEVICES or re.fullmatch("10de:[0-9a-f]{4}", name))):
            raise ValueError(
                f"should list cards by name ({', '.join(DEVICES)}), or by the id that `lspci -nn` shows, "
                f"such as 10de:2684, not {name!r}"
            )
    return tuple(dict.fromkeys(names))


def device_of(name: str) -> int:
    return DEVICES.get(name) or int(name.removeprefix("10de:"), 16)
