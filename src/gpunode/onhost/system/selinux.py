"""What SELinux lets containers do with devices, and the labels of new files."""

from typing import Dict, List

from .commands import run
from .tree import Tree

ENFORCE, BOOLEANS = "/sys/fs/selinux/enforce", "/sys/fs/selinux/booleans/"
ALL_DEVICES, GPU_DEVICES = "container_use_devices", "container_use_xserver_devices"


def describe(tree: Tree) -> Dict[str, object]:
    texts = {name: tree.text_or_empty(BOOLEANS + name) for name in (ALL_DEVICES, GPU_DEVICES)}
    return {
        "is_enforcing": tree.text_or_empty(ENFORCE).startswith("1"),
        "booleans": {name: text.startswith("1") for name, text in texts.items() if text},
    }


def label(tree: Tree, paths: List[str]) -> None:
    """Give new paths the labels that the policy has for their names. The kernel gave them their parent's."""
    if paths and tree.live and tree.exists(ENFORCE):
        run(["restorecon", "-i", "--", *paths])
