"""The kernel's side of an install: headers, the DKMS build, and keeping nouveau out."""

import re
from collections.abc import Iterable

from gpunode.formats import templates
from gpunode.model.node import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.model.snapshot.recognition import own_text
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.plan.bootstrap.actions import Action, PutFile, RunCommand
from gpunode.plan.bootstrap.distributions import Distribution
from gpunode.plan.bootstrap.driver import cards
from gpunode.plan.bootstrap.driver.recipes import numbers

MODPROBE_FILE = "/etc/modprobe.d/gpunode-driver.conf"
DRACUT_FILE = "/etc/dracut.conf.d/gpunode-driver.conf"
FREE_DRIVERS = ("nouveau", "nova_core", "NovaCore")


def image_packages(base: Base) -> list[str]:
    """Those of Debian and Ubuntu that bring in each new kernel."""
    names = (name for name in base.installed or {} if re.match(r"linux-image-(?!unsigned|extra)[a-z]", name))
    return sorted(names, key=len, reverse=True)


def _flavour_of(package: str) -> str:
    return package.removeprefix("linux-image-").replace("virtual", "generic")


def _running_flavour(base: Base) -> str:
    return re.sub(r"^[^a-z]*(deb\d+[^-]*-)?", "", base.kernel)


def image_package(base: Base) -> str | None:
    """The one that brings the running kernel's successors."""
    names = image_packages(base)
    return next((name for name in names if _flavour_of(name).startswith(_running_flavour(base))), None)


def flavour(base: Base, distribution: Distribution) -> str:
    """As in the names of packages: `generic-hwe-22.04`, `cloud-amd64`, `default`."""
    if distribution.manager != "apt":
        return base.kernel.rpartition("-")[2]
    return _flavour_of(image_package(base) or _running_flavour(base))


def newest(kernel: Kernel) -> str:
    """The one that a boot is expected to start."""
    return max((kernel.release, *(one.release for one in kernel.builds)), key=numbers)


def is_built(kernel: Kernel, release: str) -> bool:
    return any(one.release == release and NVIDIA in one.files for one in kernel.builds)


def header_package(base: Base, distribution: Distribution, release: str) -> tuple[str, str]:
    """Its name, and its version where the name does not hold that."""
    if distribution.manager == "apt":
        return f"linux-headers-{release}", ""
    if distribution.manager == "dnf":
        version, _, variant = release.partition("+")
        return f"kernel-{variant}-devel" if variant else "kernel-devel", version.rpartition(".")[0]
    version, _, variant = release.rpartition("-")
    name = f"kernel-{variant}-devel"
    # SUSE's package has a build number more than its kernel, nearly always 1.
    offered = [one for one in base.offered.get(name, []) if one.startswith(f"{version}.")]
    return name, max(offered, key=numbers, default=f"{version}.1")


def _is_installed(base: Base, name: str, version: str) -> bool:
    return base.version_of(name) is not None and version in ("", base.version_of(name))


def _is_offered(base: Base, name: str, version: str) -> bool:
    return name in base.offered and version in ("", *base.offered[name])


def _lacking(base: Base, distribution: Distribution, release: str) -> list[tuple[str, str]]:
    """EL 9's dkms needs some NAME-matched. The newest would bring a kernel without its modules."""
    name, version = header_package(base, distribution, release)
    has_them = release in base.kernels_with_headers or _is_installed(base, name, version)
    matched = f"{name}-matched"
    exists = distribution.has_matched_headers and (matched in base.offered or not base.are_offers_whole)
    is_owed = exists and not base.version_of(matched) and not base.version_of("dkms")
    return [(name, version)] * (not has_them) + [(matched, version)] * is_owed


def headers_of(base: Base, distribution: Distribution, release: str) -> list[tuple[str, str]] | None:
    """What to install so that DKMS can build for that kernel. None if it cannot be had."""
    lacking = _lacking(base, distribution, release)
    return lacking if not base.are_offers_whole or all(_is_offered(base, *one) for one in lacking) else None


def headers(base: Base, kernel: Kernel, distribution: Distribution) -> list[tuple[str, str]] | None:
    """For the running kernel, or else for a newer one that waits."""
    found = (headers_of(base, distribution, release) for release in (kernel.release, newest(kernel)))
    return next((one for one in found if one is not None), None)


def future_headers(base: Base, kernel: Kernel, distribution: Distribution) -> list[tuple[str, str]]:
    """For a newer kernel that waits, and for those to come. rpm's follow an upgrade by themselves."""
    is_served = newest(kernel) in (kernel.release, *base.kernels_with_headers)
    wanted = [] if is_served else [header_package(base, distribution, newest(kernel))]
    if image_packages(base):
        wanted.append((f"linux-headers-{flavour(base, distribution)}", ""))
    return [one for one in wanted if _is_offered(base, *one) and not _is_installed(base, *one)]


def build(base: Base, kernel: Kernel, releases: Iterable[str]) -> list[Action]:
    """Not after a failure, which would only come again."""
    if not kernel.dkms or any(one.log for one in kernel.dkms):
        return []
    return [
        RunCommand(("dkms", "autoinstall", "-k", release), f"build the module for {release}")
        for release in dict.fromkeys(releases)
        if release in base.kernels_with_headers and not is_built(kernel, release)
    ]


def block_nouveau(host: HostState, kernel: Kernel, distribution: Distribution, module: str) -> list[Action]:
    """An initramfs has its own copy of modprobe.d. Those of older kernels are left as a way back."""
    base, before = host.snapshot.system, host.snapshot.text(MODPROBE_FILE)
    has_vfio = any("vfio" in one.owner for one in base.gpus if cards.is_for_virtual_machines(one))
    # A card that is the host's for the moment may be vfio's again at the next boot.
    has_vfio = has_vfio or "vfio-pci" in (before or "")
    text = templates.render("modprobe-driver.conf", module=module, has_vfio=has_vfio)
    before = own_text(host.snapshot, MODPROBE_FILE, text)
    actions: list[Action] = []
    if distribution.initramfs[0] == "dracut" and host.snapshot.is_absent(DRACUT_FILE):
        actions.append(PutFile(DRACUT_FILE, templates.render("dracut-driver.conf", path=MODPROBE_FILE)))
    if text != before:
        actions.append(PutFile(MODPROBE_FILE, text, before))
    written = base.changed.get(MODPROBE_FILE, 0)
    for release in dict.fromkeys((kernel.release, max((kernel.release, *base.initramfs), key=numbers))):
        image = base.initramfs.get(release)
        if image and (text != before or image.changed < written <= base.now):
            actions.append(
                RunCommand((*distribution.initramfs, release), "keep nouveau out of the initramfs")
            )
    return actions
