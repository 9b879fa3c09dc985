"""Stage 1: finds what would keep a bootstrap from ending well. It changes nothing."""

from collections.abc import Iterator

from gpunode.model import distributions
from gpunode.model.distributions import Distribution
from gpunode.model.gpu import card_kinds
from gpunode.model.host_state import HostState
from gpunode.model.settings import Settings
from gpunode.model.snapshot.base import Base, System
from gpunode.model.snapshot.kernel import Kernel
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.plan.bootstrap.actions import Refresh, RunCommand
from gpunode.plan.bootstrap.driver import cards, present, signing
from gpunode.plan.bootstrap.driver.choice import choose, prebuilt_wanted
from gpunode.plan.bootstrap.driver.kernel import FREE_DRIVERS
from gpunode.plan.bootstrap.stage import Blocker, Stage
from gpunode.rules.driver import module_blockers, module_loading

MIB = 1 << 20
# Estimates: the driver with a compiler and headers; their downloads, and the build.
DRIVER_NEEDS = {"/": 50 * MIB, "/usr": 1500 * MIB, "/var": 1200 * MIB}
# The new initramfs is written beside the old one, and may gain the driver's firmware.
INITRAMFS_GROWTH = 60 * MIB
OSTREE = Blocker(
    "This host boots from an ostree image, so gpunode cannot install packages on it.",
    "Build the driver and the toolkit into the image.",
)
NO_BUILDER = Blocker(
    "gpu_image_gpus is set, but this host has an NVIDIA GPU of its own.",
    "To bootstrap this host, unset gpu_image_gpus. To build an image, use a host with no GPU.",
)
NO_GPU = Blocker(
    "There is no NVIDIA GPU on the PCI bus.",
    "Check that `lspci -d 10de:` lists the GPU. In a virtual machine, pass the GPU through first. To build "
    "an image on this host, name the cards that it is for in gpu_image_gpus.",
)


def of_supplied_driver(provider: str, lacking: str = "a container engine") -> Blocker:
    """Return the refusal of a host whose driver comes from Windows or JetPack."""
    return Blocker(
        f"{provider} provides this host's driver, and a Linux driver's packages would break it.",
        f"Install {lacking} yourself, and then run `gpunode apply` with gpu_allow=packages, which "
        "sets up the toolkit.",
    )


def of_unknown(system: System, settings: Settings) -> Blocker:
    """Return the refusal of a system on which gpunode can install no package, or lacks the driver for it."""
    if system.manager == "rpm-ostree":
        return OSTREE
    remedy = "Install and load the driver yourself, and run again. gpunode then installs the rest."
    if distributions.manager_of(system) is None:
        remedy = "Install Python, the driver and the toolkit yourself, and then run `gpunode apply`."
    elif settings.image_gpus:
        remedy = "Build the image on one of those."
    elif settings.driver_version or settings.driver_modules != "auto":
        remedy = (
            "Install and load the driver that gpu_driver_version and gpu_driver_modules ask for yourself, or "
            "unset them to keep a driver that works. Then run again."
        )
    return Blocker(distributions.refusal(system), remedy)


def of_driver_container(settings: Settings, sign: str) -> Iterator[Blocker]:
    if settings.driver_version or settings.driver_modules != "auto":
        yield Blocker(
            f"A container manages the driver on this host: {sign}.",
            "Unset gpu_driver_version and gpu_driver_modules for this host, and choose the driver in the "
            "settings of the driver container.",
        )


def of_system(base: Base) -> Iterator[Blocker]:
    if base.is_image_based:
        yield OSTREE
    elif base.installed is None:
        remedy = "Run `dpkg -l` or `rpm -qa`, and fix the error that it prints."
        yield Blocker("The package database cannot be read.", remedy)


def of_cards(host: HostState) -> Iterator[Blocker]:
    base = host.snapshot.system
    if not base.gpus:
        yield NO_GPU
    elif not cards.of_host(base):
        yield Blocker(
            f"Every GPU is reserved for virtual machines: {cards.named(base.gpus)}.",
            "To use a GPU for containers, stop its virtual machine, and then remove the GPU from the "
            "devices that vfio-pci binds.",
        )
    elif not cards.to_drive(base) and not present.stays(host):
        yield Blocker(
            f"No maintained driver branch supports {cards.named(cards.of_host(base))}.",
            "Install driver 470 or older yourself, and run again. gpunode keeps that driver.",
        )


def _space(base: Base, installs: bool, rebuilds: bool) -> Iterator[Blocker]:
    needs = dict(DRIVER_NEEDS) if installs else {}
    if base.initramfs and (installs or rebuilds):
        needs["/boot"] = max(image.size for image in base.initramfs.values()) + INITRAMFS_GROWTH
    shared: dict[int, list[str]] = {}
    for directory in (path for path in needs if path in base.space):
        shared.setdefault(base.space[directory].filesystem, []).append(directory)
    for directories in shared.values():
        need, free = sum(needs[path] for path in directories), base.space[directories[0]].free
        if read_only := [path for path in directories if base.space[path].is_read_only]:
            yield Blocker(
                f"The filesystem of {', '.join(read_only)} is mounted read-only.",
                "Remount that filesystem read-write.",
            )
        elif free < need:
            yield Blocker(
                f"The filesystem of {', '.join(directories)} has {free // MIB} MiB free, but the driver "
                f"needs {need // MIB} MiB.",
                "Remove old kernels." if directories == ["/boot"] else "Free some space there.",
            )


def _of_driver(
    host: HostState, kernel: Kernel, distribution: Distribution, installs: bool, refreshes: bool
) -> Iterator[Blocker]:
    base, is_loaded = host.snapshot.system, bool(host.driver and host.driver.loaded)
    if kernel.is_in_lxc and (installs or not is_loaded):
        yield Blocker(
            "This is an LXC container, which cannot load a driver because it shares the kernel of its host.",
            "Bootstrap the LXC host. Then install only the driver libraries of the same version in this "
            "container, and run again.",
        )
    if not is_loaded and (ban := module_blockers.banned(kernel, NVIDIA)):
        yield Blocker(ban.evidence, ban.remedy)
    known = ("", NVIDIA, *FREE_DRIVERS)
    for card in (card for card in cards.to_drive(base) if card.owner not in known and not is_loaded):
        yield Blocker(
            f"The {card.owner} driver is bound to {cards.named([card])}.",
            f"Blacklist {card.owner}, and reboot.",
        )
    if present.stays(host):
        return
    vgpus = {card.address for card in kernel.cards if card_kinds.is_vgpu(card)}
    if virtual := [card for card in cards.to_drive(base) if card.address in vgpus]:
        yield Blocker(
            f"Only NVIDIA's vGPU guest (GRID) driver supports the virtual {cards.named(virtual)}, and no "
            "public repository has that driver.",
            "Install the guest driver that your cloud or hypervisor provides, leave gpu_driver_version "
            "unset, and run again. gpunode keeps that driver, and installs the rest.",
        )
    if not installs:
        return
    if base.runfile:
        yield Blocker(
            "A driver from NVIDIA's .run installer is installed, and the packages would conflict with its "
            "files.",
            f"Drain the host, run `{base.runfile}`, and run again."
            + (
                " To keep that driver instead, unset gpu_driver_version and gpu_driver_modules."
                if is_loaded
                else ""
            ),
        )
    choice = choose(host, kernel, distribution)
    may_find_signed = refreshes and prebuilt_wanted(choice)
    if is_loaded and not (choice.is_signed or may_find_signed) and signing.needs_enrolment(base, kernel):
        enrolment = signing.enrolment(base, kernel)
        evidence = f"The running driver would be replaced by a driver that cannot load. {enrolment.evidence}"
        yield Blocker(evidence, enrolment.remedy)


def _notices(host: HostState, kernel: Kernel, distribution: Distribution, installs: bool) -> Iterator[str]:
    base = host.snapshot.system
    if reserved := [card for card in base.gpus if cards.keeps_for_virtual_machines(card.owner)]:
        yield f"gpunode leaves {cards.named(reserved)} to virtual machines."
    if old := [card for card in cards.of_host(base) if card not in cards.to_drive(base) and installs]:
        yield (
            f"The new driver does not support the old {cards.named(old)}. After nouveau is blacklisted, no "
            "driver will be left for that hardware."
        )
    if held := [card for card in cards.to_drive(base) if card.owner in FREE_DRIVERS]:
        yield f"{held[0].owner} is bound to {cards.named(held)}, so the NVIDIA driver needs a reboot to load."
    unfinished = [name for name, package in (base.installed or {}).items() if not package.is_configured]
    if unfinished or base.was_dpkg_interrupted:
        names = f" configuring {', '.join(unfinished[:8])}" if unfinished else ""
        yield f"dpkg has not finished{names}. gpunode runs `dpkg --configure -a` before it installs anything."
    if installs and signing.needs_enrolment(base, kernel):
        choice = choose(host, kernel, distribution)
        prebuilt = prebuilt_wanted(choice)
        if not choice.is_signed:
            yield (
                "The kernel loads only signed modules, and this plan has no signed build of the NVIDIA "
                "modules. After the install, someone must enrol the DKMS signing key at the console."
                + (f" {prebuilt.advice}" if prebuilt else "")
            )


def summary(host: HostState) -> str:
    base = host.snapshot.system
    verb = "builds an image for" if host.settings.image_gpus else "has"
    gpus = cards.named(base.gpus) if base.gpus else "no GPU on its PCI bus"
    return f"This host runs {distributions.name_of(base)} on {base.architecture}, and {verb} {gpus}."


def stage(host: HostState, kernel: Kernel, distribution: Distribution, driver: Stage) -> Stage:
    base, settings = host.snapshot.system, host.settings
    blockers = [*of_system(base), *of_cards(host)]
    installs = bool(driver.later or driver.blockers)
    if sign := module_loading.driver_container(host):
        blockers += of_driver_container(settings, sign)
    else:
        programs = [action.argv[0] for action in driver.actions if isinstance(action, RunCommand)]
        rebuilds = distribution.initramfs[0] in programs
        refreshes = Refresh(distribution.manager) in driver.actions
        blockers += _of_driver(host, kernel, distribution, installs, refreshes)
        blockers += _space(base, installs, rebuilds)
    return Stage(
        "preflight",
        summary(host),
        blockers=tuple(blockers),
        notices=tuple(_notices(host, kernel, distribution, installs)),
    )
