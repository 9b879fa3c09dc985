"""Packages from conda-forge, for programs that Debian lacks."""

import shutil
from pathlib import Path

from lab.cache.store import cached
from lab.commands import LabError, run


def install_from_conda_forge(out: Path, *packages: str) -> Path:
    """Make the environment `out`/env, and keep none of the downloads."""
    if not shutil.which("micromamba"):
        raise LabError(f"the lab needs micromamba on PATH, to get {' and '.join(packages)} from conda-forge")
    run(
        *("micromamba", "create", "--yes", "--quiet", "--root-prefix", out / "mamba"),
        *("--prefix", out / "env", "--override-channels", "--channel", "conda-forge"),
        *packages,
    )
    shutil.rmtree(out / "mamba", ignore_errors=True)
    return out / "env"


def python(version: str) -> Path:
    """An interpreter. It finds its library relative to itself, so its folder can be mounted anywhere."""
    package = f"python={version}"

    def install(out: Path) -> None:
        install_from_conda_forge(out, package)

    return cached(f"python{version.replace('.', '')}", [package], install) / f"env/bin/python{version}"
