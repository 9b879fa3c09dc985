"""Files of sysctl.d."""

import re

from gpunode.onhost.system.sysctl import assignment


def set_value(text: str, key: str, value: int) -> str:
    """Changes the line that counts, which is the last, or adds one."""
    if lines := list(re.finditer(assignment(key), text)):
        last = lines[-1]
        return f"{text[: last.start(2)]}{value}{' ' * bool(last[3])}{text[last.end(2) :]}"
    gap = "\n" if text and not text.endswith("\n") else ""
    return f"{text}{gap}{key} = {value}\n"
