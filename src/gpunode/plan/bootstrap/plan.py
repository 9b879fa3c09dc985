"""All the stages of a bootstrap for one host, from one snapshot."""

from gpunode.model import distributions
from gpunode.model.host_state import HostState
from gpunode.plan.bootstrap import image, preflight, reboot, repositories, toolkit
from gpunode.plan.bootstrap.driver import present, stage
from gpunode.plan.bootstrap.runtime import stage as runtime
from gpunode.plan.bootstrap.stage import Blocker, Stage, StageName
from gpunode.rules.driver import module_loading

READS = (repositories.READS, stage.READS, runtime.READS)
_AFTER_PREFLIGHT: tuple[StageName, ...] = ("driver", "reboot", "toolkit", "runtime")


def _refused(blockers: list[Blocker], rest: tuple[StageName, ...]) -> list[Stage]:
    unplanned = [Stage(name, "This stage cannot be planned until the preflight passes.") for name in rest]
    return [Stage("preflight", "This host cannot be bootstrapped.", blockers=tuple(blockers)), *unplanned]


def _on_unknown_distribution(host: HostState) -> list[Stage]:
    """Plan the first three stages where gpunode installs no driver, so one must work already."""
    base = host.snapshot.system
    sign = module_loading.driver_container(host)
    is_loaded = bool(host.driver and host.driver.loaded and present.fits_settings(host))
    blockers = list(preflight.of_system(base))
    if sign:
        blockers += preflight.of_driver_container(host.settings, sign)
    elif not is_loaded:
        blockers += [preflight.of_unknown(base, host.settings), *preflight.of_cards(host)]
    if blockers:
        return _refused(blockers, ("driver", "reboot"))
    notice = f"gpunode does not know {distributions.name_of(base)}, so it leaves the driver to you."
    return [
        Stage("preflight", preflight.summary(host), notices=(notice,)),
        stage.managed(sign) if sign else stage.kept_as_it_is(host),
        Stage("reboot", "No reboot is needed, because the driver stays."),
    ]


def _up_to_a_loaded_driver(host: HostState) -> list[Stage]:
    base, kernel = host.snapshot.system, host.snapshot.kernel
    distribution = distributions.of(base)
    if distribution is None:
        return _on_unknown_distribution(host)
    if kernel is None or not base.gpus:
        blockers = [*preflight.of_system(base), *preflight.of_cards(host)] or [
            Blocker(
                "gpunode cannot read which kernel modules this host has.",
                "Check that /sys and /lib/modules can be listed.",
            )
        ]
        return _refused(blockers, ("driver", "reboot"))
    builds = {build.release: build for build in (*base.builds, *kernel.builds)}
    kernel = kernel.model_copy(update={"builds": list(builds.values())})
    its_driver = stage.stage(host, kernel, distribution)
    first = preflight.stage(host, kernel, distribution, its_driver)
    return [first, its_driver, reboot.stage(host, kernel, its_driver)]


def stages(host: HostState) -> list[Stage]:
    """Plan the stages before the last, which is an ordinary apply."""
    base = host.snapshot.system
    if host.platform.is_wsl_or_jetson:  # Thor's GPU is on the PCI bus like any card.
        return _refused([preflight.of_supplied_driver(host.platform.provider)], _AFTER_PREFLIGHT)
    if distributions.manager_of(base) is None:
        blockers = [preflight.of_unknown(base, host.settings), *preflight.of_cards(host)]
        return _refused(blockers, _AFTER_PREFLIGHT)
    if host.settings.image_gpus and host.has_gpus:
        return _refused([preflight.NO_BUILDER], _AFTER_PREFLIGHT)
    with_cards = image.with_its_cards(host) if host.settings.image_gpus else host
    return [*_up_to_a_loaded_driver(with_cards), toolkit.stage(host), runtime.stage(host)]
