"""Writes and reads protobuf messages by their field numbers."""

import io
from typing import Dict, Iterator, List, Tuple, Union

Value = Union[int, str, bytes]
VARINT, DELIMITED = 0, 2


def message(*parts: Tuple[int, Value]) -> bytes:
    """Encode fields. A number that is given twice is a repeated field, and bytes are a nested message."""
    encoded = b""
    for number, value in parts:
        if isinstance(value, int):
            encoded += _write_varint(number << 3 | VARINT) + _write_varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _write_varint(number << 3 | DELIMITED) + _write_varint(len(data)) + data
    return encoded


def entries(number: int, mapping: Dict[str, str]) -> List[Tuple[int, Value]]:
    """Return the fields that encode a map of strings."""
    return [(number, message((1, key), (2, value))) for key, value in mapping.items()]


def _write_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _write_varint(value >> 7)


def _read_varint(stream: io.BytesIO) -> int:
    value = shift = 0
    while True:
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value


def _parts(encoded: bytes) -> Iterator[Tuple[int, Union[int, bytes]]]:
    stream = io.BytesIO(encoded)
    while stream.tell() < len(encoded):
        tag, value = _read_varint(stream), _read_varint(stream)
        yield tag >> 3, stream.read(value) if tag & 7 == DELIMITED else value


def fields(encoded: bytes) -> Iterator[Tuple[int, bytes]]:
    """Yield the length-delimited fields of a message whose other fields are varints."""
    return ((number, value) for number, value in _parts(encoded) if isinstance(value, bytes))


def every(encoded: bytes, number: int) -> List[bytes]:
    """Return the values of a repeated field."""
    return [value for found, value in fields(encoded) if found == number]


def part(encoded: bytes, *path: int) -> bytes:
    """Return the value at this path of field numbers, outermost first. Empty if a field is absent."""
    for number in path:
        encoded = dict(fields(encoded)).get(number, b"")
    return encoded


def text(encoded: bytes, *path: int) -> str:
    return part(encoded, *path).decode("utf-8", "replace")


def integer(encoded: bytes, number: int) -> int:
    return next((value for found, value in _parts(encoded) if found == number and isinstance(value, int)), 0)


def mapping(encoded: bytes, number: int) -> Dict[str, str]:
    return {text(entry, 1): text(entry, 2) for entry in every(encoded, number)}
