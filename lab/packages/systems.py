"""The systems that a bare node can present itself as, and their names for the same packages."""

import platform
from dataclasses import dataclass, replace

from lab.cache.debian import NODE_SUITE
from lab.packages.apt import architecture

MACHINE = platform.machine()


@dataclass(frozen=True)
class System:
    kernel: str
    initramfs: str
    cuda_folder: str
    cuda_key: str
    headers: str
    headers_version: str
    user_space: str
    open_modules: str
    proprietary_modules: str
    old_fabric_manager: str = "nvidia-fabric-manager"  # Before 580. {} is the branch.
    drivers: tuple[str, ...] = ("570.195.03", "580.196.11")
    # These three are for apt, and name the system as Docker's repository does.
    id: str = "debian"
    version: str = "12"
    codename: str = NODE_SUITE


def debian() -> System:
    kernel = f"6.1.0-41-{architecture()}"
    return System(
        kernel,
        f"/boot/initrd.img-{kernel}",
        *("debian12", "3bf863cc.pub"),
        *(f"linux-headers-{kernel}", "6.1.158-1"),
        *("nvidia-driver-cuda", "nvidia-kernel-open-dkms", "nvidia-kernel-dkms"),
        old_fabric_manager="nvidia-fabricmanager-{}",
    )


def debian_13() -> System:
    return replace(
        _with_kernel(f"6.12.57+deb13-{architecture()}", "6.12.57-1"),
        cuda_folder="debian13",
        cuda_key="8793F200.pub",
        drivers=("590.48.01", "595.112.13"),
        version="13",
        codename="trixie",
    )


def ubuntu_26() -> System:
    """Its driver is in its own archive, under the names in `catalogue.canonical_driver`."""
    return replace(
        _with_kernel("7.0.0-14-generic", "7.0.0-14.14"),
        drivers=("580.196.11", "595.112.13"),
        id="ubuntu",
        version="26.04",
        codename="resolute",
    )


def _with_kernel(kernel: str, version: str) -> System:
    initramfs, headers = f"/boot/initrd.img-{kernel}", f"linux-headers-{kernel}"
    return replace(debian(), kernel=kernel, initramfs=initramfs, headers=headers, headers_version=version)


ROCKY = System(
    f"5.14.0-570.17.1.el9_6.{MACHINE}",
    f"/boot/initramfs-5.14.0-570.17.1.el9_6.{MACHINE}.img",
    *("rhel9", "D42D0685.pub"),
    *("kernel-devel", "5.14.0-570.17.1.el9_6"),
    *("nvidia-driver-cuda", "kmod-nvidia-open-dkms", "kmod-nvidia-latest-dkms"),
)
LEAP = System(
    "6.4.0-150600.23.53-default",
    "/boot/initrd-6.4.0-150600.23.53-default",
    *("opensuse15", "D42D0685.pub"),
    *("kernel-default-devel", "6.4.0-150600.23.53.1"),
    *("nvidia-compute-utils-G06", "nvidia-open-driver-G06", "nvidia-driver-G06"),
)
