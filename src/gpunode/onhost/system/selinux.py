"""What SELinux lets containers do with devices."""

from typing import Dict

from .tree import Tree

BOOLEANS = "/sys/fs/selinux/booleans/"
ALL_DEVICES, GPU_DEVICES = "container_use_devices", "container_use_xserver_devices"


def describe(tree: Tree) -> Dict[str, object]:
    texts = {name: tree.text_or_empty(BOOLEANS + name) for name in (ALL_DEVICES, GPU_DEVICES)}
    return {
        "is_enforcing": tree.text_or_empty("/sys/fs/selinux/enforce").startswith("1"),
        "booleans": {name: text.startswith("1") for name, text in texts.items() if text},
    }
