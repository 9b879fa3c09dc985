"""The kernel's side of an install: headers, the DKMS build, and keeping nouveau out."""

import re
from collections.abc import Iterable

from gpunode.formats.releases import numbers
from gpunode.model.distributions import Distribution
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.plan.bootstrap.actions import Action, Install, RunCommand
from gpunode.plan.bootstrap.files import own_file

MODPROBE_FILE = "/etc/modprobe.d/gpunode-driver.conf"
DRACUT_FILE = "/etc/dracut.conf.d/gpunode-driver.conf"
DKMS_FILE = "/etc/dkms/framework.conf.d/gpunode-driver.conf"
_OF_KERNEL = re.compile(r"kernel|linux-(?!firmware|libc|base|perf|tools)")
_STOCK_RPM = re.compile(r"[\d.]+-[\d.]+(el\d+(uek|_[\d.]+)?|amzn\d+)?")
FREE_DRIVERS = ("nouveau", "nova_core", "NovaCore")


def image_packages(base: Base) -> list[str]:
    """Return the installed Debian or Ubuntu metapackages that bring in each new kernel."""
    names = (name for name in base.installed or {} if re.match(r"linux-image-(?!unsigned|extra)[a-z]", name))
    return sorted(names, key=len, reverse=True)


def _flavour_of(package: str) -> str:
    return package.removeprefix("linux-image-").replace("virtual", "generic")


def _running_flavour(base: Base) -> str:
    return re.sub(r"^[^a-z]*(deb\d+[^-]*-)?", "", base.kernel)


def image_package(base: Base) -> str | None:
    """Return the metapackage that brings in the running kernel's successors."""
    names = image_packages(base)
    return next((name for name in names if _flavour_of(name).startswith(_running_flavour(base))), None)


def flavour(base: Base, distribution: Distribution) -> str:
    """Return the kernel's flavour as packages name it: `generic-hwe-22.04`, `cloud-amd64`, `default`."""
    if distribution.manager != "apt":
        return base.kernel.rpartition("-")[2]
    return _flavour_of(image_package(base) or _running_flavour(base))


def newest_of(running: str, installed: Iterable[str]) -> str:
    """Return the kernel that the next boot is expected to start. Oracle keeps to one of its two kinds."""
    alike = (release for release in installed if ("uek" in release) == ("uek" in running))
    return max((running, *alike), key=numbers)


def newest(kernel: Kernel) -> str:
    return newest_of(kernel.release, (built.release for built in kernel.builds))


def is_built(kernel: Kernel, release: str) -> bool:
    return any(built.release == release and NVIDIA in built.files for built in kernel.builds)


def _by_release(table: tuple[tuple[str, str], ...], release: str) -> str:
    matches = ((re.match(pattern, release), value) for pattern, value in table)
    return next((match.expand(value) for match, value in matches if match), "")


def header_package(base: Base, distribution: Distribution, release: str) -> tuple[str, str]:
    """Return the name of a kernel's header package, and its version unless the name holds that."""
    if distribution.manager == "apt":
        return f"linux-headers-{release}", ""
    if distribution.manager == "dnf":
        version, _, variant = release.partition("+")
        name = _by_release(distribution.kernel_names, release) or f"kernel-{variant}".rstrip("-")
        return f"{name}-devel", version.removesuffix(".64k").rpartition(".")[0]
    version, _, variant = release.rpartition("-")
    name = f"kernel-{variant}-devel"
    # SUSE's package has a build number more than its kernel, nearly always 1.
    offered = [offer for offer in base.offered.get(name, []) if offer.startswith(f"{version}.")]
    return name, max(offered, key=numbers, default=f"{version}.1")


def _is_installed(base: Base, name: str, version: str) -> bool:
    return base.version_of(name) is not None and version in ("", base.version_of(name))


def _is_offered(base: Base, name: str, version: str) -> bool:
    return name in base.offered and version in ("", *base.offered[name])


def _extras(base: Base, distribution: Distribution, release: str) -> list[tuple[str, str]]:
    name, version = header_package(base, distribution, release)
    return [(name.removesuffix("devel") + part, version) for part in distribution.kernel_extras]


def _lacking(base: Base, distribution: Distribution, release: str) -> list[tuple[str, str]]:
    """Return the header packages that a kernel lacks."""
    name, version = header_package(base, distribution, release)
    has_them = release in base.kernels_with_headers or _is_installed(base, name, version)
    lacking = [] if has_them else [(name, version)]
    lacking += [
        one for one in _extras(base, distribution, release) if not (has_them and base.version_of(one[0]))
    ]
    # EL 9's dkms needs some NAME-matched, and the newest would bring a kernel without its modules.
    matched = f"{name}-matched"
    is_red_hats = distribution.has_matched_headers and not _by_release(distribution.kernel_names, release)
    exists = is_red_hats and (matched in base.offered or not base.are_offers_whole)
    lacks_matched = exists and not base.version_of(matched) and not base.version_of("dkms")
    return [*lacking, (matched, version)] if lacks_matched else lacking


def is_gone(base: Base, name: str, version: str) -> bool:
    """Return whether no repository has a kernel's package. A later version shows that its list was read."""
    has_later = any(numbers(offer) > numbers(version) for offer in base.offered.get(name, ()))
    return not _is_offered(base, name, version) and (base.are_offers_whole or has_later)


def headers_of(base: Base, distribution: Distribution, release: str) -> list[tuple[str, str]] | None:
    """Return what to install so that DKMS can build for a kernel, or None if it is not available."""
    lacking = _lacking(base, distribution, release)
    return None if any(is_gone(base, *package) for package in lacking) else lacking


def headers(base: Base, kernel: Kernel, distribution: Distribution) -> list[tuple[str, str]] | None:
    """Return `headers_of` for the running kernel, or failing that for the newest installed kernel."""
    found = (headers_of(base, distribution, release) for release in (kernel.release, newest(kernel)))
    return next((packages for packages in found if packages is not None), None)


def future_headers(base: Base, kernel: Kernel, distribution: Distribution) -> list[tuple[str, str]]:
    """Return the headers for the newest kernel and for those to come. With rpm, upgrades bring their own."""
    is_served = newest(kernel) in (kernel.release, *base.kernels_with_headers)
    wanted = [] if is_served else [header_package(base, distribution, newest(kernel))]
    wanted += _extras(base, distribution, newest(kernel))
    if image_packages(base):
        wanted.append((f"linux-headers-{flavour(base, distribution)}", ""))
    offered = (package for package in wanted if _is_offered(base, *package))
    return [package for package in offered if not _is_installed(base, *package)]


def _is_stock(base: Base, distribution: Distribution, release: str) -> bool:
    """Return whether the kernel is one of the distribution's own, which a later one can stand in for."""
    if distribution.manager == "apt":
        return bool(_running_flavour(base) and f"linux-image-{release}" in (base.installed or {}))
    return bool(_STOCK_RPM.fullmatch(header_package(base, distribution, release)[1]))


def upgrade(base: Base, kernel: Kernel, distribution: Distribution) -> Install | None:
    """Return the install of a newer kernel with its headers. None replaces a held or a custom kernel."""
    installed = base.installed or {}
    is_held = any(package.is_held and _OF_KERNEL.match(name) for name, package in installed.items())
    if is_held or not _is_stock(base, distribution, kernel.release):
        return None
    if distribution.manager == "apt":
        image, name = image_package(base) or "", f"linux-headers-{flavour(base, distribution)}"
        latest = max(map(numbers, base.offered.get(name, ())), default=[])
        # One that is not configured is left from an upgrade that was interrupted.
        is_due = image and (latest > numbers(installed[image].version) or not installed[image].is_configured)
        return Install("apt", ((image, ""), (name, ""))) if is_due else None
    name, version = header_package(base, distribution, newest(kernel))
    series = (offer for offer in base.offered.get(name, ()) if numbers(offer)[:2] == numbers(version)[:2])
    if (target := max((version, *series), key=numbers)) == version:
        return None
    image = name.removesuffix("-devel")
    extra = [f"{image}-modules-extra"] if f"{image}-modules-extra" in installed else []
    return Install(distribution.manager, tuple((part, target) for part in (image, *extra, name)))


def compiler(host: HostState, kernel: Kernel, distribution: Distribution) -> list[Action]:
    """Tell DKMS of the kernel's compiler, where that is not the system's. Its headers bring it."""
    if not (script := _by_release(distribution.compilers, newest(kernel))):
        return []
    return own_file(host, DKMS_FILE, "dkms-compiler.conf", script=script)


def build(base: Base, kernel: Kernel, releases: Iterable[str]) -> list[Action]:
    """Return the DKMS builds that the kernels lack, or none after a failed build, which would fail again."""
    if not kernel.dkms or any(source.log for source in kernel.dkms):
        return []
    return [
        RunCommand(("dkms", "autoinstall", "-k", release), f"build the nvidia module for kernel {release}")
        for release in dict.fromkeys(releases)
        if release in base.kernels_with_headers and not is_built(kernel, release)
    ]


def block_nouveau(host: HostState, kernel: Kernel, distribution: Distribution, module: str) -> list[Action]:
    """Return the actions that blacklist nouveau, also in the initramfs, which has its own modprobe.d."""
    # The images of older kernels are left alone, as a way back.
    base, before = host.snapshot.system, host.snapshot.text(MODPROBE_FILE)
    has_vfio = any("vfio" in card.owner for card in base.gpus)
    # A card that is the host's for the moment may be vfio's again at the next boot.
    has_vfio = has_vfio or "vfio-pci" in (before or "")
    ban = own_file(host, MODPROBE_FILE, "modprobe-driver.conf", module=module, has_vfio=has_vfio)
    actions: list[Action] = []
    if distribution.initramfs[0] == "dracut" and host.snapshot.is_absent(DRACUT_FILE):
        actions += own_file(host, DRACUT_FILE, "dracut-driver.conf", path=MODPROBE_FILE)
    actions += ban
    written = base.changed.get(MODPROBE_FILE, 0)
    for release in dict.fromkeys((kernel.release, newest_of(kernel.release, base.initramfs))):
        image = base.initramfs.get(release)
        if image and (ban or image.changed < written <= base.now):
            rebuild = (*distribution.initramfs, release)
            actions.append(RunCommand(rebuild, "keep nouveau out of the initramfs"))
    return actions
