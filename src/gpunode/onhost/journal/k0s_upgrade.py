"""Follows gpunode's k0s drop-in through the conversion that `templates/k0s-upgrade.conf.j2` makes."""

import contextlib
import re

from ..encoding import bytes_to_wire, wire_to_bytes
from ..system import states
from ..system.tree import Tree
from .history import Entry

DROP_IN = "/etc/k0s/containerd.d/50-gpunode.toml"
TABLES = {2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}


def converted(text: str, version: int) -> str:
    """Return the drop-in in that version, 2 or 3. The runtimes' keys are the same in both."""
    old_version = 5 - version
    result, count = re.subn(rf"(?m)^version = {old_version}$", f"version = {version}", text)
    return result.replace(TABLES[old_version], TABLES[version]) if count else text


def follow_conversion(tree: Tree, entry: Entry) -> None:
    """Count the converted file as gpunode's change, and not as someone else's that a revert would lose."""
    if entry["named"] != DROP_IN:
        return
    with contextlib.suppress(OSError):
        text = bytes_to_wire(tree.read(entry["path"]))
        forms = [states.of_content(wire_to_bytes(converted(text, version))) for version in TABLES]
        if any(form in entry["after"] for form in forms):
            entry["after"] += [form for form in forms if form not in entry["after"]]
