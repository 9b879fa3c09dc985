"""Login shells other than bash and dash, of the nodes' own Debian release."""

import shutil
from pathlib import Path

from lab.cache.debian import NODE_SUITE, unpack
from lab.cache.store import cached

_PACKAGES = ["fish", "fish-common", "libpcre2-32-0", "tcsh", "zsh", "zsh-common"]


def shells_tree() -> Path:
    """An overlay for a node."""
    return cached("shells", [NODE_SUITE, *_PACKAGES], _build)


def _build(out: Path) -> None:
    unpack(NODE_SUITE, _PACKAGES, out)
    # In the base system /bin is a link, which a folder in this layer would cover.
    shutil.copytree(out / "bin", out / "usr/bin", symlinks=True, dirs_exist_ok=True)
    shutil.rmtree(out / "bin")
