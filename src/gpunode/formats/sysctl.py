"""Edits to the files of sysctl.d."""

import re

from gpunode.onhost.system.sysctl import assignment


def set_value(text: str, key: str, value: int) -> str:
    """Return the text with the key set in the line that counts, which is the last, or in a new line."""
    if lines := list(re.finditer(assignment(key), text)):
        last = lines[-1]
        return f"{text[: last.start(2)]}{value}{' ' if last[3] else ''}{text[last.end(2) :]}"
    gap = "\n" if text and not text.endswith("\n") else ""
    return f"{text}{gap}{key} = {value}\n"
