"""Login shells other than bash and dash, of the nodes' own Debian release."""

from pathlib import Path

from lab.cache.debian import NODE_SUITE, unpack_layer
from lab.cache.store import cached

_PACKAGES = ["fish", "fish-common", "libpcre2-32-0", "tcsh", "zsh", "zsh-common"]


def shells_tree() -> Path:
    """An overlay for a node."""
    return cached("shells", [NODE_SUITE, *_PACKAGES], lambda out: unpack_layer(_PACKAGES, out))
