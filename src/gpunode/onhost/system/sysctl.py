"""The kernel's tunables: their values now, and the files that set them at boot."""

import os
import re
from typing import Any, Dict, List, Optional

from .tree import Tree

INSTANCES, WATCHES = "fs.inotify.max_user_instances", "fs.inotify.max_user_watches"
JIT_HARDEN, JIT_ENABLE = "net.core.bpf_jit_harden", "net.core.bpf_jit_enable"
MAIN_FILE = "/etc/sysctl.conf"
LARGEST = 2**31 - 1
_NOTATIONS = (("0[xX][0-9a-fA-F]{1,16}", 16), ("0[0-7]{0,20}", 8), ("[1-9][0-9]{0,18}", 10))


def path_of(key: str) -> str:
    return "/proc/sys/" + key.replace(".", "/")


def assignment(key: str) -> str:
    """Return a pattern for a line that sets `key`.

    Its groups are what precedes the value, the value, and a # or ; that touches the value.
    For systemd, a CR or a NUL ends a line too.
    """
    start = r"(?<![^\n\r\0])([ \t]*(?:-[ \t]*)?/?" + key.replace(".", "[./]") + r"[ \t]*=[ \t]*)"
    return start + r"((?:[^\n\r\0#;]*[^ \t\n\r\0#;])?)([#;]?)"


def drop_ins(tree: Tree, directory: str) -> List[str]:
    """Return the drop-ins in reading order. The administrator's hides a vendor's of the same name."""
    by_name: Dict[str, str] = {}
    for base in ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"):
        for path in tree.glob(f"{base}/{directory}/[!.]*.conf"):
            by_name.setdefault(os.path.basename(path), path)
    return [by_name[name] for name in sorted(by_name)]


def _number(text: str) -> Optional[int]:
    """Parse a number as the kernel does: a leading 0 makes it octal."""
    for pattern, base in _NOTATIONS:
        if re.fullmatch(pattern, text) and int(text, base) <= LARGEST:
            return int(text, base)
    return None


def _written(value: str, touching_comment: str) -> Dict[str, Optional[int]]:
    """Return the value as read and as meant. The kernel gets quotes and all, and wants a number first."""
    first, *rest = re.split(r"[ \t]", value)
    return {
        "value": None if touching_comment and not rest else _number(first),
        "meant": _number(re.sub(r"""[\s"']""", "", value)),
    }


def describe(tree: Tree) -> Dict[str, Any]:
    """Return four tunables and the files that set them. Other keys stay here, as they may be secret."""
    texts = [(path, tree.text_or_empty(path)) for path in [*drop_ins(tree, "sysctl.d"), MAIN_FILE]]
    found = {}
    for key in (INSTANCES, WATCHES, JIT_HARDEN, JIT_ENABLE):
        value = _number(tree.text_or_empty(path_of(key)).strip())
        if value is not None:
            set_by = [
                {"path": path, "target": tree.resolve(path), **_written(written, comment)}
                for path, text in texts
                for _, written, comment in re.findall(assignment(key), text)[-1:]
            ]
            found[key] = {"value": value, "set_by": set_by}
    return found
