"""A real Python 3.6, the oldest that hosts have."""

from pathlib import Path

from lab.cache.conda import install_from_conda_forge
from lab.cache.store import cached

_PACKAGE = "python=3.6"


def python36() -> Path:
    """The interpreter. It finds its library relative to itself, so its folder can be mounted anywhere."""
    return cached("python36", [_PACKAGE], _install) / "env/bin/python3.6"


def _install(out: Path) -> None:
    install_from_conda_forge(out, _PACKAGE)
