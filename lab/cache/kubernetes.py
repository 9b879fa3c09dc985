"""A real kube-apiserver and its etcd."""

import shutil
from pathlib import Path

from lab.cache.conda import install_from_conda_forge
from lab.cache.store import cached

_PACKAGES = ("kubernetes-server=1.34.3", "etcd=3.4.16")
_PROGRAMS = ("kube-apiserver", "etcd")


def kubernetes_programs() -> Path:
    """The folder that holds them."""
    return cached("kubernetes", [*_PACKAGES, *_PROGRAMS], _install)


def _install(out: Path) -> None:
    environment = install_from_conda_forge(out, *_PACKAGES)
    for program in _PROGRAMS:
        shutil.copy(environment / "bin" / program, out)
    shutil.rmtree(environment)
