"""The fingerprints in a file of OpenPGP keys (RFC 9580). A freshly installed host may have no gpg."""

import base64
import hashlib
import re
from typing import Iterator, List, Sequence, Tuple

PUBLIC_KEY = 6
# Signatures, trust, user ids, subkeys and user attributes. Any other could hide a key.
PARTS_OF_A_KEY = (2, 12, 13, 14, 17)
BLOCK = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----(.*?)-----END PGP PUBLIC KEY BLOCK-----", re.S)


def is_binary(content: bytes) -> bool:
    return content[:1] >= b"\x80"


def packets_of(content: bytes) -> bytes:
    """Return the keys in binary form. Raise `ValueError` if the content is not a file of public keys."""
    if is_binary(content):
        return content
    blocks = BLOCK.findall(content)
    if not blocks or len(blocks) != content.count(b"-----BEGIN"):
        raise ValueError("it is not a file of public keys")
    return b"".join(map(_decoded, blocks))


def _decoded(block: bytes) -> bytes:
    lines = [line.strip() for line in block.splitlines()]
    data = (line for line in lines if b":" not in line and not re.fullmatch(rb"=.{4}", line))
    return base64.b64decode(b"".join(data), validate=True)


def _header(data: bytes) -> Tuple[int, int, int]:
    """Return a packet's tag, and the lengths of its header and its body."""
    first, second, third = data[:3].ljust(3, b"\0")
    if first & 0xC0 == 0x80 and first & 3 != 3:
        size = 1 << (first & 3)
        return first >> 2 & 15, 1 + size, int.from_bytes(data[1 : 1 + size], "big")
    if first & 0xC0 == 0xC0:
        if second < 192:
            return first & 63, 2, second
        if second < 224:
            return first & 63, 3, (second - 192 << 8) + third + 192
        if second == 255:
            return first & 63, 6, int.from_bytes(data[2:6], "big")
    raise ValueError("it is not a file of public keys")


def _packets(data: bytes) -> Iterator[Tuple[int, bytes]]:
    position = 0
    while position < len(data):
        tag, header, length = _header(data[position : position + 6])
        position += header + length
        if position > len(data):
            raise ValueError("it is truncated")
        yield tag, data[position - length : position]


def fingerprints(content: bytes) -> List[str]:
    """Return the fingerprints of the primary keys. Raise `ValueError` if the file holds anything else."""
    found = []
    for tag, body in _packets(packets_of(content)):
        if tag == PUBLIC_KEY and body[:1] == b"\4" and len(body) < 1 << 16:
            found.append(hashlib.sha1(b"\x99" + len(body).to_bytes(2, "big") + body).hexdigest())
        elif tag == PUBLIC_KEY and body[:1] == b"\6":
            found.append(hashlib.sha256(b"\x9b" + len(body).to_bytes(4, "big") + body).hexdigest())
        elif tag not in PARTS_OF_A_KEY or not found:
            raise ValueError("it holds something other than public keys of version 4 or 6")
    if not found:
        raise ValueError("it holds no key")
    return [fingerprint.upper() for fingerprint in found]


def check(content: bytes, trusted: Sequence[str]) -> None:
    """Raise `ValueError` unless the file holds only trusted keys."""
    untrusted = [fingerprint for fingerprint in fingerprints(content) if fingerprint not in trusted]
    if untrusted:
        raise ValueError(f"it holds the key {', '.join(untrusted)}, but only {', '.join(trusted)} is trusted")


def armoured(content: bytes) -> bytes:
    """Return the keys in ASCII armour, with nothing but what was checked. rpm wants the checksum."""
    packets, checksum = packets_of(content), 0xB704CE
    for byte in packets:
        checksum ^= byte << 16
        for _ in range(8):
            checksum = checksum << 1 ^ (0x1864CFB if checksum & 0x800000 else 0)
    text = base64.b64encode(packets)
    lines = [text[start : start + 64] for start in range(0, len(text), 64)]
    lines.append(b"=" + base64.b64encode(checksum.to_bytes(3, "big")))
    body = b"\n".join(lines)
    return b"-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n%s\n-----END PGP PUBLIC KEY BLOCK-----\n" % body
