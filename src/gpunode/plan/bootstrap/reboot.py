"""Stage 3: gets the installed driver running, by modprobe if that will do.

A reboot is planned only for something that has changed since the last boot. So none is ever repeated.
"""

from gpunode.model.gpu import fabric
from gpunode.model.gpu import holders as gpu_holders
from gpunode.model.node import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.onhost.gpu.kernel_modules import NVIDIA
from gpunode.plan.bootstrap.actions import Action, Reboot, RunCommand, Service
from gpunode.plan.bootstrap.driver import cards
from gpunode.plan.bootstrap.driver import kernel as driver_kernel
from gpunode.plan.bootstrap.driver import present as driver_present
from gpunode.plan.bootstrap.driver import signing as driver_signing
from gpunode.plan.bootstrap.driver.kernel import newest
from gpunode.plan.bootstrap.driver.stage import NVLINK5_MODULES, services
from gpunode.plan.bootstrap.stage import Blocker, Stage
from gpunode.rules.driver import module_loading, module_obstacles
from gpunode.rules.driver.kernel_facts import library_version

NOT_LOADED = "Driver not loaded."


def _built_at(base: Base, kernel: Kernel, release: str) -> float | None:
    paths = [one.files[NVIDIA] for one in kernel.builds if one.release == release and NVIDIA in one.files]
    return base.changed.get(paths[0]) if paths else None


def _reason(host: HostState, kernel: Kernel) -> Blocker | None:
    """Why modprobe will not do, and what is left to try if a boot has not helped."""
    base, driver = host.snapshot.system, host.driver
    assert driver
    if held := [card for card in cards.to_drive(base) if card.owner in driver_kernel.FREE_DRIVERS]:
        return Blocker(
            f"{held[0].owner} has {cards.named(held)}",
            "Something loads it by name, or the boot loader starts another initramfs. Look in /etc/modules "
            "and /etc/modules-load.d, or add module_blacklist=nouveau to the kernel's command line.",
        )
    stale = "The initramfs may hold the old module, or /lib/modules a second one: see `modinfo nvidia`."
    if driver.loaded:
        if library_version(host) not in ("", driver.module_version):
            return Blocker(
                f"module {driver.module_version} runs, and {library_version(host)} is installed", stale
            )
        wanted = None if driver_present.stays(host) else driver_present.recorded(host).get("modules")
        if wanted and (wanted == "open") != base.runs_open_modules:
            return Blocker(f"the {wanted} modules are installed, and the others run", stale)
    elif not driver_kernel.is_built(kernel, kernel.release) and driver_kernel.is_built(
        kernel, newest(kernel)
    ):
        return Blocker(
            f"the module is built for {newest(kernel)}, and {kernel.release} runs",
            f"Have the boot loader start {newest(kernel)}, or install the running kernel's headers.",
        )
    elif kernel.loads_no_modules:
        return Blocker(
            "kernel.modules_disabled is 1", "List nvidia and nvidia-uvm in /etc/modules-load.d, and reboot."
        )
    return None


def _has_changed_since_boot(base: Base, kernel: Kernel) -> bool:
    times = [base.changed.get(driver_kernel.MODPROBE_FILE)]
    for release in (kernel.release, newest(kernel)):
        times.append(_built_at(base, kernel, release))
        times += [base.initramfs[release].changed] if release in base.initramfs else []
    return any(map(base.is_since_boot, times))


def _obstacles(host: HostState, kernel: Kernel) -> list[Blocker]:
    """What the kernel logged before the module was built was about another one."""
    base, log = host.snapshot.system, host.snapshot.kernel_log
    if log:
        age = base.now - (_built_at(base, kernel, kernel.release) or 0)
        log = log.model_copy(update={"lines": [line for line in log.lines if line.seconds_ago <= age]})
    lately = HostState(host.snapshot.model_copy(update={"kernel_log": log}), host.settings)
    too_old = {card.address for card in cards.of_host(base) if card not in cards.to_drive(base)}
    owners = {card: owner for card, owner in kernel.card_owners.items() if card not in too_old}
    faults = module_obstacles.obstacles(lately, kernel.model_copy(update={"card_owners": owners}))
    return [Blocker(one.evidence, one.remedy) for one in faults]


def _lack_of_module(host: HostState, kernel: Kernel, release: str) -> Blocker | None:
    if release == kernel.release:
        fault = module_obstacles.not_built(host, kernel, NVIDIA)
        return Blocker(fault.evidence, fault.remedy) if fault else None
    if driver_kernel.is_built(kernel, release):
        return None
    return Blocker(
        f"A reboot is needed, but it would start {release}, for which the module is not built.",
        f"Install that kernel's headers and run `dkms autoinstall -k {release}`, or remove that kernel.",
    )


def _stuck(blockers: list[Blocker]) -> Stage:
    found = tuple(Blocker(f"{NOT_LOADED} {one.evidence}", one.remedy) for one in blockers)
    return Stage("reboot", "driver not loaded, and a reboot would not help", blockers=found)


def _starts(host: HostState, states: tuple[str, ...]) -> list[Action]:
    """A static unit is udev's to start. Ubuntu's would stop again at once, as one that nothing needs."""
    names = [] if driver_present.stays(host) else services(host)
    static = host.snapshot.system.static_units
    stopped = [name for name in names if host.snapshot.units[name].active in states and name not in static]
    actions: list[Action] = [*map(Service, stopped)]
    if fabric.SERVICE in stopped and not host.snapshot.is_absent(NVLINK5_MODULES):
        actions.insert(0, RunCommand(("modprobe", "ib_umad"), "let Fabric Manager reach the switches"))
    return actions


def _start_services(host: HostState) -> Stage:
    """One that has failed with the driver loaded is left to the rules, which say why."""
    actions = _starts(host, ("inactive",))
    harms = Service(fabric.SERVICE) in actions and gpu_holders.jobs(host.snapshot)
    return Stage(
        "reboot",
        "not needed: the driver is loaded",
        tuple(actions),
        disruption="Fabric Manager sets the NVLinks up anew as it starts" if harms else "",
    )


def _load(host: HostState) -> Stage:
    """A package starts its service at once, which fails for lack of the driver."""
    actions = (RunCommand(("modprobe", NVIDIA), "load the driver"), *_starts(host, ("inactive", "failed")))
    notice = f"{NOT_LOADED} If modprobe fails, `journalctl -k` has the kernel's reason."
    return Stage("reboot", "not needed: modprobe loads the driver", actions, notices=(notice,))


def _foreseen(host: HostState, kernel: Kernel, driver: Stage) -> Stage:
    reason = _reason(host, kernel)
    if reason or driver.disruption:
        why = reason.evidence if reason else "the old module stays loaded"
        return Stage("reboot", f"needed, since {why}", later="It follows the driver, with gpu_allow=reboot.")
    if host.driver and host.driver.loaded:
        return Stage("reboot", "not needed: the driver is loaded")
    return Stage("reboot", "not expected", later="Once the driver is installed, modprobe loads it.")


def stage(host: HostState, kernel: Kernel, driver: Stage) -> Stage:
    assert host.driver
    base = host.snapshot.system
    if module_loading.driver_container(host):
        return Stage("reboot", "not needed: a container loads the driver")
    if driver.actions or driver.blockers:
        return _foreseen(host, kernel, driver)
    reason = _reason(host, kernel)
    if host.driver.loaded and not reason:
        return _start_services(host)
    if lack := _lack_of_module(host, kernel, newest(kernel) if reason else kernel.release):
        return _stuck([lack])
    if kernel.dkms and driver_signing.is_owed(base, kernel):
        return _stuck([driver_signing.enrolment(base, kernel)])
    if reason and _has_changed_since_boot(base, kernel):
        return Stage("reboot", f"needed, since {reason.evidence}", (Reboot(reason.evidence),))
    if reason:
        return _stuck(
            [Blocker(f"Although nothing has changed since the last boot, {reason.evidence}.", reason.remedy)]
        )
    if obstacles := _obstacles(host, kernel):
        return _stuck(obstacles)
    return _load(host)
