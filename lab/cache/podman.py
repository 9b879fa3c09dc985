"""The real Podman, of the nodes' own Debian release."""

from pathlib import Path

from lab.cache.debian import NODE_SUITE, unpack_layer
from lab.cache.store import cached

# With what it needs beyond the nodes' base system.
_PACKAGES = [
    "podman",
    "conmon",
    "golang-github-containers-common",
    "golang-github-containers-image",
    "libassuan0",
    "libdevmapper1.02.1",
    "libglib2.0-0",
    "libgpgme11",
    "libsubid4",
]


def podman_tree() -> Path:
    """A layer for a node's root."""
    return cached("podman", [NODE_SUITE, *_PACKAGES], lambda out: unpack_layer(_PACKAGES, out))
