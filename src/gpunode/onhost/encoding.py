"""The only place where a file's bytes become text and back. Files are UTF-8, and no encoding is guessed.

*Text* keeps a byte-order mark, and holds each byte that is not UTF-8 as a surrogate, so edits lose nothing.
*Wire* text has one character for each byte. Files are masked, sent and stored in snapshots in that form.
"""

import re
from typing import Optional

BYTE_ORDER_MARK = "\ufeff"
UTF_16_MARKS = ("\udcff\udcfe", "\udcfe\udcff")
_STRAY_BYTE = "[\udc80-\udcff]"


def bytes_to_wire(content: bytes) -> str:
    return content.decode("latin-1")


def wire_to_bytes(wire: str, errors: str = "strict") -> bytes:
    return wire.encode("latin-1", errors)


def to_wire(text: str) -> str:
    return bytes_to_wire(text.encode("utf-8", "surrogateescape"))


def from_wire(wire: str, errors: str = "surrogateescape") -> str:
    """Return the text. A character that is no byte, as in a snapshot that was edited by hand, becomes `?`."""
    return wire_to_bytes(wire, "replace").decode("utf-8", errors)


def lossy_text(content: bytes) -> str:
    """Return text to search or show, never to write back: a byte that is not UTF-8 becomes U+FFFD."""
    return content.decode("utf-8", "replace")


def mark_of(text: str) -> str:
    """Return the byte-order mark that the text starts with, or an empty string."""
    return BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""


def without_mark(text: str) -> str:
    return text[len(mark_of(text)) :]


def line_not_utf_8(text: str) -> Optional[int]:
    """Return the number of the first line with a byte that is not UTF-8, or None."""
    stray = re.search(_STRAY_BYTE, text)
    return text.count("\n", 0, stray.start()) + 1 if stray else None


def escape_stray_bytes(text: str) -> str:
    r"""Spell each byte that is not UTF-8 as `\xNN`."""
    return re.sub(_STRAY_BYTE, lambda stray: from_wire(to_wire(stray.group()), "backslashreplace"), text)


WIRE_MARK = to_wire(BYTE_ORDER_MARK)
WIRE_UTF_16_MARKS = tuple(map(to_wire, UTF_16_MARKS))
