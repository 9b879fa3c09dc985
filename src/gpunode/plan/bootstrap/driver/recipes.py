"""The driver's package names, by distribution and origin."""

import re
from dataclasses import dataclass

from gpunode.model.distributions import Family, Origin
from gpunode.plan.bootstrap.pinning import LOCK_PLUGIN

# NVIDIA's own names lost the branch at 580 for Fabric Manager. SUSE's series went from G06 to G07 after it.
PLAIN_FABRIC_NAMES, LAST_OF_G06 = 580, 580
FIRST_ONLY_OPEN = 620  # The branch from which there are no proprietary modules.


@dataclass(frozen=True)
class Recipe:
    """The names of a driver's packages, in which {branch}, {series}, {open} and {kernel} are filled in."""

    libraries: tuple[str, ...]  # These and the modules are at the driver's version.
    open: str
    proprietary: str
    others: tuple[str, ...] = ()  # At whatever version the repository has.
    signed_open: str = ""
    signed_proprietary: str = ""
    fabric: tuple[str, ...] = ()
    old_fabric: tuple[str, ...] = ()  # Before PLAIN_FABRIC_NAMES.
    module: str = "nvidia"  # What modprobe finally loads.
    unconfirmed: tuple[str, ...] = ()  # Found in no index or source of the publisher's own.


_FABRIC = ("nvidia-fabricmanager", "libnvidia-nscq")
_OLD_DEB_FABRIC = ("nvidia-fabricmanager-{branch}", "libnvidia-nscq-{branch}")
_OLD_RPM_FABRIC = ("nvidia-fabric-manager", "libnvidia-nscq-{branch}")
NVLINK5 = ("nvlsm", "infiniband-diags")

RECIPES: dict[tuple[Family, Origin], Recipe] = {
    ("ubuntu", "distribution"): Recipe(
        libraries=(
            "nvidia-utils-{branch}-server",
            "nvidia-headless-no-dkms-{branch}-server{open}",
            "libnvidia-encode-{branch}-server",
        ),
        open="nvidia-dkms-{branch}-server-open",
        proprietary="nvidia-dkms-{branch}-server",
        signed_open="linux-modules-nvidia-{branch}-server-open-{kernel}",
        signed_proprietary="linux-modules-nvidia-{branch}-server-{kernel}",
        fabric=_OLD_DEB_FABRIC,
        old_fabric=_OLD_DEB_FABRIC,
        unconfirmed=("linux-modules-nvidia-{branch}-server-open-{kernel}", "nvlsm"),
    ),
    ("debian", "distribution"): Recipe(
        libraries=("nvidia-driver", "nvidia-smi", "libcuda1", "libnvidia-encode1"),
        open="nvidia-open-kernel-dkms",
        proprietary="nvidia-kernel-dkms",
        others=("nvidia-persistenced",),
        module="nvidia-current{open}",
    ),
    ("debian", "nvidia"): Recipe(
        libraries=("nvidia-driver-cuda", "nvidia-persistenced"),
        open="nvidia-kernel-open-dkms",
        proprietary="nvidia-kernel-dkms",
        fabric=_FABRIC,
        old_fabric=_OLD_DEB_FABRIC,
        unconfirmed=(
            *("nvidia-driver-cuda", "nvidia-persistenced", "nvidia-kernel-open-dkms", "nvidia-kernel-dkms"),
            *_FABRIC,
            *_OLD_DEB_FABRIC,
        ),
    ),
    ("rhel", "nvidia"): Recipe(
        libraries=("nvidia-driver-cuda", "nvidia-persistenced"),
        open="kmod-nvidia-open-dkms",
        proprietary="kmod-nvidia-latest-dkms",
        others=(LOCK_PLUGIN,),
        fabric=_FABRIC,
        old_fabric=_OLD_RPM_FABRIC,
        unconfirmed=("kmod-nvidia-open-dkms",),
    ),
    ("suse", "nvidia"): Recipe(
        libraries=("nvidia-compute-utils-{series}", "nvidia-persistenced"),
        open="nvidia-open-driver-{series}",
        proprietary="nvidia-driver-{series}",
        signed_open="nvidia-open-driver-{series}-signed-cuda-kmp-{kernel}",
        fabric=_FABRIC,
        old_fabric=_OLD_RPM_FABRIC,
        unconfirmed=("nvidia-fabric-manager",),
    ),
}


def release_in(version: str) -> str:
    """Return the driver release in a version such as `3:580.95.05-1` or `580.95.05_k6.4.0-1`, or ""."""
    found = re.match(r"(?:\d+:)?(\d{3}(?:\.\d+){1,2})(?![\d.])", version)
    return found[1] if found else ""


def is_of_driver(package: str) -> bool:
    return bool(re.search(r"nvidia|^libnv|^libcuda|^libxnvctrl|^cuda-drivers", package, re.IGNORECASE))
