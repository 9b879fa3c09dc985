"""The lines of modprobe.d, and the words of the kernel's command line, that keep a GPU driver out."""

import re
from typing import Any, Dict, List, Optional

from ..encoding import without_mark
from ..system import sysctl
from ..system.tree import Tree

MODULES = ("nvidia", "nvidia_uvm", "nouveau")
_DOES_NOTHING = re.compile(r"(?:(?:/usr)?/bin/)?(?:true|false|off|exit|:)(?:[\s;#]|$)")


def _banned_by(words: List[str]) -> Optional[str]:
    if len(words) < 2:
        return None
    verb, module, rest = words[0], words[1].replace("-", "_"), " ".join(words[2:])
    is_ban = (
        verb == "blacklist"
        or (verb == "alias" and words[2:3] in (["off"], ["null"]))
        or (verb == "install" and _DOES_NOTHING.match(rest) and not re.match(r"[^#]*(modprobe|insmod)", rest))
    )
    return module if is_ban and module in MODULES else None


def _in_file(path: str, text: str) -> List[Dict[str, Any]]:
    """Return a file's bans, with those that modprobe misses: it takes quotes and a CR as part of a name."""
    found = []
    for line in text.replace("\\\n", "").split("\n"):
        as_read = re.findall(r"[^ \t]+", line)[:2]
        for part in without_mark(line).split("\r"):
            statement = part.partition("#")[0]
            words = re.sub(r"""["']""", "", statement).split()
            module = _banned_by(words)
            if module:
                shown, is_heeded = " ".join(statement.split()), as_read == words[:2]
                found.append({"module": module, "place": path, "line": shown, "is_heeded": is_heeded})
    return found


def bans(tree: Tree) -> List[Dict[str, Any]]:
    paths = sysctl.drop_ins(tree, "modprobe.d")
    found = [ban for path in paths for ban in _in_file(path, tree.text_or_empty(path))]
    command_line = tree.text_or_empty("/proc/cmdline").replace('"', "")
    for word, names in re.findall(r"(?<!\S)((?:modprobe\.|module[-_])blacklist=(\S+))", command_line):
        found += [
            {"module": module, "place": "the kernel's command line", "line": word}
            for module in names.replace("-", "_").split(",")
            if module in MODULES
        ]
    return found
