"""Text that is safe to show."""

import re

from gpunode.onhost.encoding import escape_stray_bytes

ERASE_LINE = "\r\x1b[K"
_NOT_PLAIN = re.compile(r"[^\t\n -~]")


def printable(text: str) -> str:
    """Escape text from a host, so that it cannot drive the terminal, nor reorder or hide what is shown.

    All but tabs, line feeds and visible characters are spelled as escapes: C0 and C1 controls,
    bidirectional and zero-width marks, line separators, and bytes that were not UTF-8.
    """
    return _NOT_PLAIN.sub(lambda found: _spelled(found[0]), escape_stray_bytes(text))


def _spelled(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]
