"""Writes HTTP/2 headers, and reads those that a gRPC server spells out, such as the text of an error."""

import io
from typing import Dict, List, Tuple

# The printable characters of RFC 7541's Huffman code, by the length of their codes. gRPC escapes all others.
_BY_LENGTH = {
    5: "012aceiost",
    6: " %-./3456789=A_bdfghlmnpru",
    7: ":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
    8: "&*,;XZ",
    10: '!"()?',
    11: "'+|",
    12: "#>",
    13: "\0$@[]~",
    14: "^}",
    15: "<`{",
    19: "\\",
}


def write(headers: List[Tuple[str, str]]) -> bytes:
    """Encode headers. Each name and value must be shorter than 127 bytes."""
    return b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in headers
    )


def read(block: bytes) -> Dict[str, str]:
    """Decode the headers whose names are spelled out, as gRPC's own are on a new connection."""
    stream, found = io.BytesIO(block), {}
    for (first,) in iter(lambda: stream.read(1), b""):
        if first & 0x80 or first & 0xE0 == 0x20:  # A whole header by its index, or the table's size.
            _number(stream, first, 7 if first & 0x80 else 5)
        elif _number(stream, first, 6 if first & 0x40 else 4):
            _string(stream)
        else:
            name = _string(stream)
            found[name] = _string(stream)
    return found


def _number(stream: io.BytesIO, first: int, bits: int) -> int:
    value, shift = first & (1 << bits) - 1, 0
    goes_on = value == (1 << bits) - 1
    while goes_on:
        byte = stream.read(1)[0]
        value, shift, goes_on = value + ((byte & 0x7F) << shift), shift + 7, byte >= 0x80
    return value


def _string(stream: io.BytesIO) -> str:
    first = stream.read(1)[0]
    data = stream.read(_number(stream, first, 7))
    return _expand(data) if first & 0x80 else data.decode("ascii", "replace")


def _expand(data: bytes) -> str:
    codes, code = {}, 0
    for length in range(1, max(_BY_LENGTH) + 1):
        for character in _BY_LENGTH.get(length, ""):
            codes[format(code, f"0{length}b")] = character
            code += 1
        code <<= 1
    characters, pending = [], ""
    for bit in "".join(format(byte, "08b") for byte in data):
        pending += bit
        if pending in codes:
            characters.append(codes[pending])
            pending = ""
    return "".join(characters)
