"""Repositories for nodes with their own kernel: a driver for real DKMS, and a newer Debian kernel."""

import shutil
from dataclasses import replace
from pathlib import Path

from lab.cache import debian
from lab.cache.store import cached
from lab.commands import run
from lab.packages import apt, catalogue, repositories, systems
from lab.packages.signing import key
from lab.vm import system


def driver_and_toolkit() -> Path:
    """cuda/ and toolkit/, laid out as NVIDIA's are for Debian 13."""
    names = systems.debian_13()
    version = names.drivers[-1]
    source = system.driver_source(version)
    packages = [
        replace(one, files=source, after_install=f"dkms install nvidia/{version}")
        if one.name in (names.open_modules, names.proprietary_modules)
        else one
        for one in catalogue.driver(names, version)
    ]

    def build(out: Path) -> None:
        cuda = out / "cuda" / names.cuda_folder / repositories.CUDA_MACHINE
        apt.publish(cuda, packages, key())
        shutil.copy(key().public, cuda / names.cuda_key)
        shutil.copytree(repositories.for_apt(names) / "toolkit", out / "toolkit")

    return repositories.built("vm", build, [Path(__file__), *source.values()])


def newer_kernel() -> Path:
    """repository/ has a later kernel of Debian's with its headers, and hardware/ the lab's modules."""

    def build(out: Path) -> None:
        release = system.offered_kernels()[-1]
        if release == system.first_kernel():  # Debian has only one, so take its other flavour.
            release = release.replace("-cloud", "")
        series = release.partition("-")[0]
        headers = [f"linux-headers-{release}", f"linux-headers-{series}-common", f"linux-kbuild-{series}"]
        (out / "repository").mkdir()
        with debian.apt_get(system.SUITE) as apt_get:
            run(*apt_get, "download", f"linux-image-{release}", *headers, cwd=out / "repository")
        apt.publish(out / "repository", [], key())
        debian.unpack(system.SUITE, headers, out / "headers")
        shutil.copytree(system.hardware_modules(release, [out / "headers"]), out / "hardware")
        shutil.rmtree(out / "headers")

    return cached(
        "vm-newer-kernel", [key().fingerprint, str(system.hardware_modules(system.first_kernel()))], build
    )
