"""Stage 3: gets the installed driver running, by modprobe if that will do.

A reboot is planned only for something that has changed since the last boot. So none is ever repeated.
"""

import shlex

from gpunode.model.gpu import fabric
from gpunode.model.gpu import holders as gpu_holders
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.plan.bootstrap.actions import Action, Reboot, RunCommand, Service
from gpunode.plan.bootstrap.driver import cards, present, signing
from gpunode.plan.bootstrap.driver.kernel import FREE_DRIVERS, MODPROBE_FILE, is_built, newest
from gpunode.plan.bootstrap.driver.stage import NVLINK5_MODULES, services
from gpunode.plan.bootstrap.stage import Blocker, Stage
from gpunode.rules.driver import module_blockers, module_loading
from gpunode.rules.driver.kernel_facts import library_version

NOT_LOADED = "The installed driver is not loaded."
_IS_LOADED = "No reboot is needed, because the driver is loaded."


def _built_at(base: Base, kernel: Kernel, release: str) -> float | None:
    builds = (build for build in kernel.builds if build.release == release)
    paths = [build.files[NVIDIA] for build in builds if NVIDIA in build.files]
    return base.changed.get(paths[0]) if paths else None


def _reason(host: HostState, kernel: Kernel) -> Blocker | None:
    """Return why modprobe is not enough, with the remedy to try if a reboot has not helped."""
    base, driver = host.snapshot.system, host.driver
    assert driver
    if held := [card for card in cards.to_drive(base) if card.owner in FREE_DRIVERS]:
        return Blocker(
            f"{held[0].owner} is bound to {cards.named(held)}",
            "Add module_blacklist=nouveau to the kernel command line, and reboot. A line in /etc/modules "
            "or /etc/modules-load.d may load nouveau by name, or the boot loader may start another "
            "initramfs.",
        )
    stale = (
        "Run `modinfo nvidia` to see which module the kernel finds. An old copy may be in the initramfs or "
        "in /lib/modules."
    )
    if driver.loaded:
        if library_version(host) not in ("", driver.module_version):
            evidence = (
                f"kernel module {driver.module_version} is loaded, but driver {library_version(host)} is "
                "installed"
            )
            return Blocker(evidence, stale)
        wanted = None if present.stays(host) else present.recorded(host).get("modules")
        if wanted and (wanted == "open") != base.runs_open_modules:
            return Blocker(f"the {wanted} kernel modules are installed, but the other kind is loaded", stale)
    elif not is_built(kernel, kernel.release) and is_built(kernel, newest(kernel)):
        return Blocker(
            f"the nvidia module is built for kernel {newest(kernel)}, but the host runs {kernel.release}",
            f"Set the boot loader to start kernel {newest(kernel)}, and reboot.",
        )
    elif kernel.loads_no_modules:
        remedy = "List nvidia and nvidia-uvm in /etc/modules-load.d, and reboot."
        return Blocker("kernel.modules_disabled is 1, which stops the kernel from loading modules", remedy)
    return None


def _has_changed_since_boot(base: Base, kernel: Kernel) -> bool:
    times = [base.changed.get(MODPROBE_FILE)]
    for release in (kernel.release, newest(kernel)):
        times.append(_built_at(base, kernel, release))
        times += [base.initramfs[release].changed] if release in base.initramfs else []
    return any(map(base.is_since_boot, times))


def _load_blockers(host: HostState, kernel: Kernel) -> list[Blocker]:
    """Return why the module would not load. Log lines from before its build were about another module."""
    base, log = host.snapshot.system, host.snapshot.kernel_log
    if log:
        age = base.now - (_built_at(base, kernel, kernel.release) or 0)
        log = log.model_copy(update={"lines": [line for line in log.lines if line.seconds_ago <= age]})
    since_build = HostState(host.snapshot.model_copy(update={"kernel_log": log}), host.settings)
    too_old = {card.address for card in cards.of_host(base) if card not in cards.to_drive(base)}
    owners = {card: owner for card, owner in kernel.card_owners.items() if card not in too_old}
    faults = module_blockers.blockers(since_build, kernel.model_copy(update={"card_owners": owners}))
    return [Blocker(fault.evidence, fault.remedy) for fault in faults]


def _lack_of_module(host: HostState, kernel: Kernel, release: str) -> Blocker | None:
    if release == kernel.release:
        fault = module_blockers.not_built(host, kernel, NVIDIA)
        return Blocker(fault.evidence, fault.remedy) if fault else None
    if is_built(kernel, release):
        return None
    return Blocker(
        f"The next boot would start kernel {release}, for which the nvidia module is not built.",
        f"Install the headers of kernel {release}, and then run `dkms autoinstall -k "
        f"{shlex.quote(release)}`.",
    )


def _stuck(blockers: list[Blocker]) -> Stage:
    found = tuple(Blocker(f"{NOT_LOADED} {blocker.evidence}", blocker.remedy) for blocker in blockers)
    return Stage("reboot", "A reboot alone would not load the driver.", blockers=found)


def _starts(host: HostState, states: tuple[str, ...]) -> list[Action]:
    """Start the driver's units that are in one of `states`, except static units."""
    # Those are udev's to start. Ubuntu's would stop again at once, since nothing needs it.
    names = [] if present.stays(host) else services(host)
    static = host.snapshot.system.static_units
    stopped = [name for name in names if host.snapshot.units[name].active in states and name not in static]
    actions: list[Action] = [*map(Service, stopped)]
    if fabric.SERVICE in stopped and not host.snapshot.is_absent(NVLINK5_MODULES):
        actions.insert(0, RunCommand(("modprobe", "ib_umad"), "let Fabric Manager reach the NVSwitches"))
    return actions


def _start_services(host: HostState) -> Stage:
    """Plan to start the inactive services. A service that has failed is left to the rules, which say why."""
    actions = _starts(host, ("inactive",))
    disrupts = Service(fabric.SERVICE) in actions and gpu_holders.jobs(host.snapshot)
    disruption = (
        "Fabric Manager sets up the NVLinks again when it starts, which can disrupt workloads"
        if disrupts
        else ""
    )
    return Stage("reboot", _IS_LOADED, tuple(actions), disruption=disruption)


def _load(host: HostState) -> Stage:
    """Plan to load the driver and start its services, which failed if their packages started them first."""
    actions = (RunCommand(("modprobe", NVIDIA), "load the driver"), *_starts(host, ("inactive", "failed")))
    notice = "If modprobe fails, `journalctl -k` shows the kernel's reason."
    return Stage(
        "reboot", "No reboot is needed, because modprobe can load the driver.", actions, notices=(notice,)
    )


def _foreseen(host: HostState, kernel: Kernel, driver: Stage) -> Stage:
    reason = _reason(host, kernel)
    if reason or driver.disruption or driver.upgrades_kernel:
        why = "the kernel is upgraded" if driver.upgrades_kernel else "the old kernel module stays loaded"
        why = reason.evidence if reason else why
        return Stage(
            "reboot",
            f"A reboot is needed, because {why}.",
            later="gpunode reboots the host after the driver stage, if gpu_allow=reboot is set.",
        )
    if host.driver and host.driver.loaded:
        return Stage("reboot", _IS_LOADED)
    return Stage(
        "reboot",
        "No reboot is expected.",
        later="After the driver is installed, gpunode loads it with modprobe.",
    )


def _of_image(host: HostState, kernel: Kernel, driver: Stage) -> Stage:
    """Check that the image's first boot would find a module that it can load."""
    base, release = host.snapshot.system, newest(kernel)
    if not (driver.actions or driver.blockers):
        if lack := _lack_of_module(host, kernel, release):
            return Stage("reboot", "The image would boot without a driver.", blockers=(lack,))
        if kernel.dkms and signing.needs_enrolment(base, kernel):
            blockers = (signing.enrolment(base, kernel),)
            return Stage("reboot", "The image's driver could not load.", blockers=blockers)
    return Stage("reboot", "No reboot is needed, because the driver loads when the image boots.")


def stage(host: HostState, kernel: Kernel, driver: Stage) -> Stage:
    assert host.driver
    base = host.snapshot.system
    if module_loading.driver_container(host):
        return Stage("reboot", "No reboot is needed, because a container loads the driver.")
    if host.settings.image_gpus:
        return _of_image(host, kernel, driver)
    if driver.actions or driver.blockers:
        return _foreseen(host, kernel, driver)
    reason = _reason(host, kernel)
    if host.driver.loaded and not reason:
        return _start_services(host)
    if lack := _lack_of_module(host, kernel, newest(kernel) if reason else kernel.release):
        return _stuck([lack])
    if kernel.dkms and signing.needs_enrolment(base, kernel):
        return _stuck([signing.enrolment(base, kernel)])
    if reason and _has_changed_since_boot(base, kernel):
        return Stage("reboot", f"A reboot is needed, because {reason.evidence}.", (Reboot(reason.evidence),))
    if reason:
        evidence = f"The host has booted since the last driver change, and still {reason.evidence}."
        return _stuck([Blocker(evidence, reason.remedy)])
    if blockers := _load_blockers(host, kernel):
        return _stuck(blockers)
    return _load(host)
