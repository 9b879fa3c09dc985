"""Stage 1: what would keep a bootstrap from ending well. It changes nothing."""

from collections.abc import Iterator

from gpunode.model.node import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.plan.bootstrap.actions import Refresh
from gpunode.plan.bootstrap.distributions import Distribution
from gpunode.plan.bootstrap.driver import cards
from gpunode.plan.bootstrap.driver import choice as driver_choice
from gpunode.plan.bootstrap.driver import kernel as driver_kernel
from gpunode.plan.bootstrap.driver import present as driver_present
from gpunode.plan.bootstrap.driver import signing as driver_signing
from gpunode.plan.bootstrap.stage import Blocker, Stage
from gpunode.rules.driver import module_loading, module_obstacles

MIB = 1 << 20
# Estimates: the driver with a compiler and headers; their downloads, and the build.
DRIVER_NEEDS = {"/": 50 * MIB, "/usr": 1500 * MIB, "/var": 1200 * MIB}
# The new initramfs is written beside the old one, and may gain the driver's firmware.
INITRAMFS_GROWTH = 60 * MIB


def of_system(base: Base) -> Iterator[Blocker]:
    if base.is_image_based:
        yield Blocker("This system is an ostree image.", "Build the driver and the toolkit into the image.")
    elif base.installed is None:
        yield Blocker(
            "The package database cannot be read.", "See what `dpkg -l` or `rpm -qa` says, and fix it."
        )


def of_cards(host: HostState) -> Iterator[Blocker]:
    base = host.snapshot.system
    if not base.gpus:
        yield Blocker(
            "There is no NVIDIA GPU on the PCI bus.",
            "Look at `lspci -d 10de:`. A virtual machine must be given its card first.",
        )
    elif not cards.of_host(base):
        yield Blocker(
            f"Every GPU is set aside for virtual machines: {cards.named(base.gpus)}.",
            "If containers should have one, stop its virtual machine and take the card off vfio-pci's list.",
        )
    elif not cards.to_drive(base) and not driver_present.stays(host):
        yield Blocker(
            f"No maintained branch drives {cards.named(cards.of_host(base))}.",
            "Install 470 or an older driver yourself, and run again: it will be kept.",
        )


def _space(base: Base, installs: bool, rebuilds: bool) -> Iterator[Blocker]:
    needs = dict(DRIVER_NEEDS) if installs else {}
    if base.initramfs and (installs or rebuilds):
        needs["/boot"] = max(one.size for one in base.initramfs.values()) + INITRAMFS_GROWTH
    shared: dict[int, list[str]] = {}
    for directory in (one for one in needs if one in base.space):
        shared.setdefault(base.space[directory].filesystem, []).append(directory)
    for directories in shared.values():
        need, free = sum(needs[one] for one in directories), base.space[directories[0]].free
        if frozen := [one for one in directories if base.space[one].is_read_only]:
            yield Blocker(f"Mounted read-only: {', '.join(frozen)}.", "Mount it for writing.")
        elif free < need:
            yield Blocker(
                f"{free // MIB} MiB are free for {', '.join(directories)}, "
                f"and the driver needs {need // MIB}.",
                "Remove old kernels." if directories == ["/boot"] else "Make room.",
            )


def _of_driver(
    host: HostState, kernel: Kernel, distribution: Distribution, installs: bool, refreshes: bool
) -> Iterator[Blocker]:
    base, is_loaded = host.snapshot.system, bool(host.driver and host.driver.loaded)
    if kernel.is_in_lxc and (installs or not is_loaded):
        yield Blocker(
            "This is an LXC container, which shares its host's kernel.",
            "Bootstrap that host. Here, install only the libraries of the same version, and run again.",
        )
    if not is_loaded and (ban := module_obstacles.banned(kernel, NVIDIA)):
        yield Blocker(ban.evidence, ban.remedy)
    known = ("", NVIDIA, *driver_kernel.FREE_DRIVERS)
    for card in (one for one in cards.to_drive(base) if one.owner not in known and not is_loaded):
        yield Blocker(f"{card.owner} owns {cards.named([card])}.", f"Blacklist {card.owner}, and reboot.")
    if not installs or driver_present.stays(host):
        return
    if base.runfile:
        yield Blocker(
            "A driver from NVIDIA's .run file is installed, and packages would be mixed with its files.",
            f"Drain the host, run `{base.runfile}`, and run again."
            + " Or unset gpu_driver_version and gpu_driver_modules, to keep it." * is_loaded,
        )
    choice = driver_choice.choose(host, kernel, distribution)
    may_find_signed = refreshes and driver_choice.prebuilt_wanted(choice)
    if is_loaded and not (choice.is_signed or may_find_signed) and driver_signing.is_owed(base, kernel):
        owed = driver_signing.enrolment(base, kernel)
        yield Blocker(
            f"The driver that runs would give way to one that cannot load. {owed.evidence}", owed.remedy
        )


def _notices(host: HostState, kernel: Kernel, distribution: Distribution, installs: bool) -> Iterator[str]:
    base = host.snapshot.system
    if guests := [card for card in base.gpus if cards.is_for_virtual_machines(card)]:
        yield f"Left to virtual machines: {cards.named(guests)}."
    if old := [card for card in cards.of_host(base) if card not in cards.to_drive(base) and installs]:
        yield f"Too old for this driver, and left with none once nouveau is blocked: {cards.named(old)}."
    if held := [card for card in cards.to_drive(base) if card.owner in driver_kernel.FREE_DRIVERS]:
        yield f"{held[0].owner} has {cards.named(held)}, so the driver needs a reboot."
    unfinished = [name for name, one in (base.installed or {}).items() if not one.is_configured]
    if unfinished or base.was_dpkg_interrupted:
        names = f" with {', '.join(unfinished[:8])}" if unfinished else ""
        yield f"dpkg has not finished{names}. Any install first runs `dpkg --configure -a`."
    if installs and driver_signing.is_owed(base, kernel):
        choice = driver_choice.choose(host, kernel, distribution)
        prebuilt = driver_choice.prebuilt_wanted(choice)
        if not choice.is_signed:
            yield (
                "The kernel demands a signature, and this plan has no signed build of the modules. "
                "After the install, someone must enrol DKMS's key at the console."
                + (f" {prebuilt.advice}" if prebuilt else "")
            )


def stage(host: HostState, kernel: Kernel, distribution: Distribution, driver: Stage) -> Stage:
    base, settings = host.snapshot.system, host.settings
    blockers = [*of_system(base), *of_cards(host)]
    installs = bool(driver.later or driver.blockers)
    if sign := module_loading.driver_container(host):
        if settings.driver_version or settings.driver_modules != "auto":
            remedy = (
                "Choose the driver there, and unset gpu_driver_version and gpu_driver_modules for this host."
            )
            blockers.append(Blocker(f"A container owns the driver: {sign}.", remedy))
    else:
        rebuilds = any(getattr(one, "argv", ())[:1] == distribution.initramfs[:1] for one in driver.actions)
        refreshes = Refresh(distribution.manager) in driver.actions
        blockers += _of_driver(host, kernel, distribution, installs, refreshes)
        blockers += _space(base, installs, rebuilds)
    return Stage(
        "preflight",
        f"{distribution.name} {base.version} on {base.architecture}, with {cards.named(base.gpus)}",
        blockers=tuple(blockers),
        notices=tuple(_notices(host, kernel, distribution, installs)),
    )
