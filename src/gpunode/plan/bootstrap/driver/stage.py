"""Stage 2: the driver's packages, and what must be in place before it is loaded."""

from dataclasses import replace

from gpunode.formats.releases import is_within
from gpunode.model.distributions import Distribution
from gpunode.model.gpu import fabric
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.kernel import Kernel
from gpunode.model.snapshot.reads import Reads
from gpunode.onhost.collect.base_system import DRIVER_UNITS
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.plan.bootstrap import repositories, toolkit_sources
from gpunode.plan.bootstrap.actions import Action, Install, PutFile, Refresh, Service
from gpunode.plan.bootstrap.driver import cards, notices, options, packages, prebuilt, present, sources
from gpunode.plan.bootstrap.driver import kernel as driver_kernel
from gpunode.plan.bootstrap.driver.blockers import of_cards, of_origin, of_release
from gpunode.plan.bootstrap.driver.choice import Choice, choose
from gpunode.plan.bootstrap.files import own_file
from gpunode.plan.bootstrap.stage import Blocker, Stage
from gpunode.rules.driver import module_loading
from gpunode.rules.driver.kernel_facts import library_version

NVLINK5_MODULES = "/etc/modules-load.d/gpunode-nvlink.conf"
FABRIC_CONDITION = f"/etc/systemd/system/{fabric.SERVICE}.d/gpunode-condition.conf"
_KERNEL_FILES = (
    driver_kernel.MODPROBE_FILE,
    driver_kernel.DRACUT_FILE,
    driver_kernel.DKMS_FILE,
    options.FILE,
)
_FILES = (present.RECORD, *_KERNEL_FILES, packages.PIN_FILE, NVLINK5_MODULES, FABRIC_CONDITION)
READS = Reads(paths=tuple(("file", path) for path in _FILES), units=tuple(DRIVER_UNITS))


def services(host: HostState) -> list[str]:
    """Return the driver's unmasked units, less Fabric Manager without NVSwitches, where it can only fail."""
    has_switches = cards.has_switches(host.snapshot.system)
    installed = (name for name in DRIVER_UNITS if name in host.snapshot.units)
    return [name for name in installed if name != fabric.SERVICE or has_switches]


def _without_headers(
    host: HostState, kernel: Kernel, distribution: Distribution, stage: Stage, release: str
) -> Stage:
    """Plan to upgrade a kernel whose headers the repositories have dropped, or else say what to do."""
    base = host.snapshot.system
    name = " ".join(driver_kernel.header_package(base, distribution, release)).strip()
    whose = "the running kernel" if release == base.kernel else "the kernel that the reboot would start"
    evidence = f"The nvidia module must be built, but no repository has {name}, the headers of {whose}."
    if upgrade := driver_kernel.upgrade(base, kernel, distribution):
        return replace(
            stage,
            actions=(upgrade,),
            later="After the new kernel is installed, gpunode builds the driver for it.",
            notices=(f"{evidence} So gpunode installs a newer kernel, and keeps this one.", *stage.notices),
            upgrades_kernel=True,
        )
    remedy = (
        "Upgrade the kernel package, after lifting any hold on it, because repositories drop the headers of "
        "old kernels. Then run again, and gpunode plans a reboot into the new kernel. If you built the "
        "kernel yourself, install its headers instead."
    )
    return replace(stage, blockers=(Blocker(evidence, remedy),))


def managed(sign: str) -> Stage:
    return Stage("driver", f"A container manages the driver on this host: {sign}.")


def kept_as_it_is(host: HostState) -> Stage:
    version = present.present(host)
    which = "A driver of unknown version" if version == "unknown" else version
    stage = Stage("driver", f"{which} is installed, and gpunode keeps it.")
    if cards.has_switches(host.snapshot.system) and fabric.SERVICE not in host.snapshot.units:
        notice = (
            "This host has NVSwitches but no Fabric Manager. Install Fabric Manager at exactly the "
            "driver's version, from the same source as the driver."
        )
        stage = replace(stage, notices=(notice,))
    return stage


def _kept(host: HostState, kernel: Kernel, distribution: Distribution) -> Stage:
    """Plan the stage for someone else's driver, which gets only what it lacks to load."""
    base, stage = host.snapshot.system, kept_as_it_is(host)
    actions = packages.stale_pin(host)
    if kernel.dkms and not driver_kernel.is_built(kernel, kernel.release):
        headers = driver_kernel.headers(base, kernel, distribution)
        if headers != [] and not repositories.are_lists_fresh(base):
            later = "After the package lists are refreshed, gpunode installs the kernel headers."
            moves = toolkit_sources.clashing_sources(host)
            return replace(stage, actions=(*moves, Refresh(distribution.manager)), later=later)
        if headers is None and not driver_kernel.is_built(kernel, driver_kernel.newest(kernel)):
            return _without_headers(host, kernel, distribution, stage, kernel.release)
        builds = driver_kernel.build(base, kernel, [kernel.release])
        actions += [Install(distribution.manager, tuple(headers))] if headers else builds
    if any(card.owner in driver_kernel.FREE_DRIVERS for card in cards.to_drive(base)):
        files = [build.files[NVIDIA] for build in kernel.builds if NVIDIA in build.files]
        module = files[-1].rpartition("/")[2].partition(".")[0] if files else NVIDIA
        actions += driver_kernel.block_nouveau(host, kernel, distribution, module)
    return replace(stage, actions=tuple(actions))


def _after_install(host: HostState, kernel: Kernel, choice: Choice) -> list[Action]:
    base = host.snapshot.system
    # A package may build for the running kernel alone.
    releases = [] if choice.is_signed else [kernel.release, driver_kernel.newest(kernel)]
    actions = packages.holds(choice) + driver_kernel.build(base, kernel, releases)
    if cards.has_nvlink5(base) and host.snapshot.is_absent(NVLINK5_MODULES):
        actions.append(PutFile(NVLINK5_MODULES, "ib_umad\n"))
    if host.settings.image_gpus and cards.has_switches(base):
        actions += own_file(host, FABRIC_CONDITION, "fabric-manager-condition.conf")
    return actions + [
        Service(name, "at-boot")
        for name in services(host)
        if not host.snapshot.units[name].enabled and name not in base.static_units
    ]


def _disruption(host: HostState, choice: Choice) -> str:
    """Return how the install disrupts GPU work, or "" if it only adds a package such as Fabric Manager."""
    if not (host.driver and host.driver.loaded):
        return ""
    is_for_another_kernel = choice.prebuilt and prebuilt.installed_modules(host.snapshot.system)
    keeps_module = is_for_another_kernel or choice.module_package not in packages.lacking(choice)
    if choice.release == present.present(host) and keeps_module:
        return ""
    return (
        f"Replacing driver {host.driver.module_version} blocks new GPU work until the reboot, which stops "
        "every workload"
    )


def _finished(host: HostState, kernel: Kernel, choice: Choice, nouveau: list[Action]) -> Stage:
    found = library_version(host)
    if found and not is_within(found, choice.release):
        evidence = (
            f"The packages of driver {choice.release} are installed, but the driver libraries are version "
            f"{found}."
        )
        remedy = f"Remove driver {found}. To keep it instead, set gpu_driver_version={found}."
        return Stage("driver", str(choice), blockers=(Blocker(evidence, remedy),))
    if choice.prebuilt and (blockers := prebuilt.unserved_kernel(kernel)):
        return Stage("driver", str(choice), blockers=tuple(blockers))
    actions = (*_files(choice), *nouveau, *_after_install(host, kernel, choice))
    return Stage("driver", str(choice), actions, notices=notices.lasting(choice))


def _kernel_without_headers(host: HostState, kernel: Kernel, choice: Choice, replaces_driver: bool) -> str:
    """Return a kernel that lacks headers, or "". To replace a running driver, the newest must have them."""
    base, distribution, newest = host.snapshot.system, choice.distribution, driver_kernel.newest(kernel)
    if driver_kernel.headers(base, kernel, distribution) is None:
        return kernel.release
    must_fit_newest = replaces_driver or host.settings.image_gpus
    return newest if must_fit_newest and driver_kernel.headers_of(base, distribution, newest) is None else ""


def _files(choice: Choice) -> list[Action]:
    """Return the files that precede the install. The record is last, since it marks them as written."""
    compiler = (
        [] if choice.is_signed else driver_kernel.compiler(choice.host, choice.kernel, choice.distribution)
    )
    return [*compiler, *options.files(choice), *packages.files(choice)]


def _installed(host: HostState, kernel: Kernel, choice: Choice) -> Stage:
    base, distribution, lacking = host.snapshot.system, choice.distribution, packages.lacking(choice)
    nouveau = driver_kernel.block_nouveau(host, kernel, distribution, choice.fill(choice.recipe.module))
    needs_build = not choice.is_signed and (lacking or not driver_kernel.is_built(kernel, kernel.release))
    headers = driver_kernel.headers(base, kernel, distribution) if needs_build else []
    if not lacking and headers == []:
        return _finished(host, kernel, choice, nouveau)
    stage = Stage(
        "driver", str(choice), notices=notices.before_install(choice), disruption=_disruption(host, choice)
    )
    names = ", ".join(lacking) or "the kernel headers"
    later = (
        f"After the package lists are refreshed, gpunode installs and holds {names}. It also blacklists "
        "nouveau."
    )
    moves = toolkit_sources.clashing_sources(host)
    source = repositories.setup(host, distribution.manager, choice.repository) if choice.repository else ()
    if moved := sources.our_epel(choice):
        # One refresh for both, since either's old address may be gone.
        source = (*source[:-1], *moved)
    if source or moves or not repositories.are_lists_fresh(base):
        return replace(stage, actions=(*moves, *(source or [Refresh(distribution.manager)])), later=later)
    if signed := sources.signed_modules(choice):
        return replace(
            stage,
            actions=signed,
            later="After the package lists are refreshed, gpunode looks for signed modules.",
        )
    blockers = [*packages.not_on_offer(choice), *of_release(choice)]
    if choice.prebuilt and stage.disruption and not blockers:
        running = present.present(host)
        blockers = prebuilt.uncertain_fit(kernel, choice.prebuilt, running, choice.release)
    if needs_build and (release := _kernel_without_headers(host, kernel, choice, bool(stage.disruption))):
        upgrade = _without_headers(host, kernel, distribution, stage, release)
        if not blockers:
            return upgrade
        blockers += upgrade.blockers
    if blockers or headers is None:
        return replace(stage, blockers=tuple(blockers))
    if epel := sources.epel(choice):
        return replace(stage, actions=epel, later=later)
    headers += [] if choice.is_signed else driver_kernel.future_headers(base, kernel, distribution)
    # nouveau is blocked last, so that a failed install leaves the host with the driver that it had.
    return replace(
        stage,
        actions=(*_files(choice), packages.install(choice, headers), *nouveau),
        later="After the install, gpunode holds the packages and enables their services.",
    )


def stage(host: HostState, kernel: Kernel, distribution: Distribution) -> Stage:
    if sign := module_loading.driver_container(host):
        return managed(sign)
    if present.stays(host):
        return _kept(host, kernel, distribution)
    choice = choose(host, kernel, distribution)
    if blockers := (*of_cards(choice), *of_origin(choice)):
        return Stage("driver", str(choice), blockers=blockers)
    return _installed(host, kernel, choice)
