"""What a user should know of the chosen driver, though it blocks nothing."""

from gpunode.plan.bootstrap.driver import advisories, options, prebuilt
from gpunode.plan.bootstrap.driver.choice import Choice


def lasting(choice: Choice) -> tuple[str, ...]:
    """Return the notices that also hold once the driver is installed."""
    if not choice.release:
        return ()
    flaw = advisories.vulnerability(choice.release)
    notices = {
        f"{flaw} The driver is held, so only a later gpu_driver_version upgrades it.": flaw,
        f"No repository has {choice.imex} {choice.release}. Install it if NVLink joins several machines.": (
            choice.imex and choice.release not in choice.releases_of(choice.imex)
        ),
    }
    return tuple(text for text, holds in notices.items() if holds)


def before_install(choice: Choice) -> tuple[str, ...]:
    host, names, distribution = choice.host, ", ".join(choice.unconfirmed), choice.distribution
    notices = {
        "gpunode can confirm that these packages exist only when it has the repository's package list: "
        f"{names}.": names,
        f"gpu_driver_repo is ignored, because this driver comes from {distribution.name}'s repositories.": (
            host.settings.driver_repo and not choice.repository
        ),
        "The signed modules also install the kernel that they were built for, and gpunode holds that "
        "kernel. If it is newer than the running kernel, a reboot is needed. To upgrade the driver and the "
        "kernel later, raise gpu_driver_version.": choice.follows_kernel,
        f"The signed modules come from {distribution.name} and work only with some kernels, so gpunode "
        "holds the kernel. If dnf refuses them because no such kernel is installed, upgrade the kernel, or "
        "set gpu_driver_source=nvidia to build the modules with DKMS.": choice.prebuilt,
        "The kernel stays held, although modules that DKMS builds do not need that. To release it, run "
        "`dnf versionlock delete 'kernel*'`.": (
            not choice.prebuilt and prebuilt.installed_modules(host.snapshot.system)
        ),
        "Ubuntu's nvidia-persistenced leaves persistence mode off. Set gpu_fix=persistence-off-timeout to "
        "turn it on.": distribution.family == "ubuntu",
    }
    return (*lasting(choice), *(text for text, holds in notices.items() if holds), *options.notices(choice))
