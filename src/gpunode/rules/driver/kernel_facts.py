"""What the rules about the kernel read from a snapshot."""

import re

from gpunode.model.node import Node
from gpunode.model.snapshot.kernel import Kernel
from gpunode.rules.rule import NotCheckedError


def kernel_of(node: Node) -> Kernel:
    if node.snapshot.kernel is None:
        raise NotCheckedError("the snapshot does not cover the kernel")
    return node.snapshot.kernel


def last_logged(node: Node, pattern: str) -> str:
    lines = node.snapshot.kernel_log.lines if node.snapshot.kernel_log else []
    return next((line.text for line in reversed(lines) if re.search(pattern, line.text)), "")


def library_version(node: Node) -> str:
    """From its file's name; empty if that does not tell."""
    found = re.search(r"\.so\.(\d{3,}(?:\.\d+)+)$", node.driver.library if node.driver else "")
    return found[1] if found else ""
