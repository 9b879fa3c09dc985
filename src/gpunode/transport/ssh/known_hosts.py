"""What the `known_hosts` files say of a name, as `ssh-keygen -F` finds it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpunode.errors import HostError
from gpunode.transport.ssh import programs

PLAIN, AUTHORITY, REVOKED = "", "@cert-authority", "@revoked"
NOT_FOUND = 1
KRL = b"SSHKRL\n"


class Key(NamedTuple):
    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.kind} {self.text}"


class Entry(NamedTuple):
    marker: str
    key: Key
    place: str


# A host is logged in to again for its wave, and after a reboot.
_found: dict[tuple[str, str], list[Entry]] = {}


def entries(name: str, files: Iterable[str]) -> list[Entry]:
    found = []
    for file in files:
        if (file, name) not in _found:
            is_empty = not os.path.isfile(file) or not os.path.getsize(file)
            _found.setdefault((file, name), [] if is_empty else _looked_up(name, file, file))
        found += _found[file, name]
    return found


def entries_in(text: str, name: str, place: str) -> list[Entry]:
    return _looked_up(name, "/dev/stdin", place, text)


def _looked_up(name: str, file: str, place: str, stdin: str = "") -> list[Entry]:
    done = programs.run(["ssh-keygen", "-F", name, "-f", file], stdin)
    if done.returncode not in (0, NOT_FOUND):
        raise HostError(f"the host keys in {place} cannot be read: {programs.complaint(done)}")
    lines = (line.split() for line in done.stdout.split("\n") if not line.startswith("#"))
    marked = (words if words[0].startswith("@") else [PLAIN, *words] for words in lines if words)
    return [Entry(words[0], Key(*words[2:4]), place) for words in marked if len(words) > 3]


def add(file: str, name: str, key: Key) -> None:
    if file == os.devnull or (entry := Entry(PLAIN, key, file)) in _found.setdefault((file, name), []):
        return
    Path(file).parent.mkdir(mode=0o700, exist_ok=True)
    with open(file, "ab+") as known:
        is_in_mid_line = known.tell() and os.pread(known.fileno(), 1, known.tell() - 1) != b"\n"
        known.write(b"\n" * bool(is_in_mid_line) + f"{name} {key}\n".encode())
    _found[file, name].append(entry)


def is_revoked_in(file: str, key: Key) -> bool:
    """Asks a `RevokedHostKeys` file, which is a KRL or a list of public keys."""
    try:
        with open(file, "rb") as revoked:
            if revoked.read(len(KRL)) != KRL:
                revoked.seek(0)
                return any(line.split()[1:2] == [key.text.encode()] for line in revoked)
    except OSError as error:
        raise HostError(f"the RevokedHostKeys file {file} cannot be read: {error.strerror}") from None
    done = programs.run(["ssh-keygen", "-Q", "-f", file, "/dev/stdin"], f"{key}\n")
    if done.returncode and "REVOKED" not in done.stdout:
        raise HostError(f"the RevokedHostKeys file {file} cannot be read: {programs.complaint(done)}")
    return bool(done.returncode)
