"""The Debian 13 system of a node with its own kernel, and the stand-in modules that are built for it."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from lab import software
from lab.cache import debian
from lab.cache.engines import runc_binary
from lab.cache.rootfs import library_folder, rootfs
from lab.cache.stand_ins import DRIVER_VERSION
from lab.cache.store import cached
from lab.commands import run
from lab.disk import Disk
from lab.vm.chroot import run_in

SUITE = "trixie"

_SOURCES = Path(__file__).parent.parent / "stand_ins/kernel"
_PACKAGES = ("udev", "kmod", "initramfs-tools", "zstd", "dkms", "grub-pc-bin")
# These only make a boot slower.
_MASKED_UNITS = (
    *("getty.target", "grub-common.service", "systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount"),
    *("systemd-networkd-persistent-storage.service", "systemd-pstore.service", "sshd-keygen.service"),
)


def offered_kernels() -> list[str]:
    """The releases of the small cloud kernel that Debian has today, oldest first."""
    with debian.apt_get(SUITE) as (_, *options):
        names = run("apt-cache", *options, "pkgnames", "linux-headers-")
    releases = re.findall(r"^linux-headers-(\d\S*-cloud-amd64)$", names, re.MULTILINE)
    return sorted(releases, key=lambda release: [int(number) for number in re.findall(r"\d+", release)])


def first_kernel() -> str:
    """The release that a node boots at first. It is the oldest, so that there is one to upgrade to."""
    folder = cached("vm-kernel", [SUITE], lambda out: (out / offered_kernels()[0]).touch())
    return next(folder.iterdir()).name


def base(more: Sequence[str] = ()) -> Path:
    """The system with its kernel, the headers, a compiler and DKMS, and `more` packages."""
    kernel = (f"linux-image-{first_kernel()}", f"linux-headers-{first_kernel()}")
    return rootfs(SUITE, [*_PACKAGES, *kernel, *more])


def install_kernel(disk: Disk) -> None:
    """What boots, and two cards that nouveau takes."""
    disk.add_part("vm")
    disk.add_tree(hardware_modules(first_kernel()))
    disk.enable("systemd-networkd.service", "/usr/lib/systemd/system")
    software.mask(disk, _MASKED_UNITS)


def install_driver(disk: Disk) -> None:
    """The modules as DKMS built them, the libraries, and what blocks nouveau and makes the device nodes."""
    disk.layers.insert(0, _built_driver())
    disk.add_part("vm-driver")
    software.install_driver_files(disk, "/usr/bin", f"/{library_folder()}")


def install_containerd(disk: Disk, configuration: str) -> None:
    """Version 1.7, on the real runc with nothing in front of it."""
    software.install_containerd(disk, "1.7", configuration)
    disk.copy(runc_binary(), "/usr/sbin/runc")


def driver_source(version: str) -> dict[str, str]:
    """The text of each file that DKMS builds the driver from, by its path."""
    return {
        f"/usr/src/nvidia-{version}/{file.name}": file.read_text().replace("@VERSION@", version)
        for file in sorted((_SOURCES / "nvidia").iterdir())
    }


def hardware_modules(kernel: str, headers: Sequence[Path] = ()) -> Path:
    """A tree with the cards' module and nouveau. `headers` are layers with those that the base lacks."""

    def build(out: Path) -> None:
        shutil.copytree(_SOURCES / "hardware", out / "upper/source")
        run_in([*headers, base()], out / "upper", f"make -j2 -C /lib/modules/{kernel}/build M=/source")
        folder = out / f"usr/lib/modules/{kernel}/updates/lab"
        folder.mkdir(parents=True)
        for module in out.glob("upper/source/*.ko"):
            module.rename(folder / module.name)
        shutil.rmtree(out / "upper")

    return cached("vm-hardware", [kernel, _SOURCES / "hardware"], build)


def _built_driver() -> Path:
    def build(out: Path) -> None:
        for path, text in driver_source(DRIVER_VERSION).items():
            file = out / path.lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        run_in([base()], out, f"dkms install nvidia/{DRIVER_VERSION} -k {first_kernel()}")

    return cached("vm-driver", [str(base()), DRIVER_VERSION, _SOURCES / "nvidia"], build)
