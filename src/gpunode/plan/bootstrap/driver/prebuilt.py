"""The signed open modules that Red Hat and AlmaLinux build. The libraries stay NVIDIA's."""

import re

from gpunode.formats.releases import numbers
from gpunode.model.distributions import Distribution, Prebuilt
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.plan.bootstrap.driver.kernel import is_built, newest
from gpunode.plan.bootstrap.driver.recipes import release_in
from gpunode.plan.bootstrap.stage import Blocker

# dnf would meet a module's needs with the core of another kernel, which boots without most drivers.
ANY_KERNEL = "kernel*"
_KERNEL = re.compile(r"kernel(-64k)?(-core|-modules(-\w+)?|-devel(-matched)?|-uki-virt)?")
_MODULE = re.compile(r"kmod-(64k-)?nvidia-open(-\d.*)?|nvidia-open-kmod")


def package(base: Base, kernel: Kernel, prebuilt: Prebuilt, release: str) -> str:
    """Return the module package for the next boot's kernel. weak-updates may lend it another's build."""
    version, _, variant = newest(kernel).partition("+")
    short = re.split(r"\.el\d", version)[0]
    name = prebuilt.package.format(variant=variant and f"{variant}-", release=release, kernel=short)
    if base.version_of(name) or not is_built(kernel, newest(kernel)):
        return name
    others = (kmod for kmod in installed_modules(base) if release_in(base.version_of(kmod) or "") == release)
    return next(others, name)


def releases(base: Base, kernel: Kernel, distribution: Distribution) -> list[str]:
    """Return the releases on offer, best first. If the name has no kernel, the newest most likely fits."""
    prebuilt = distribution.prebuilt
    assert prebuilt
    found = {
        release
        for name, versions in base.offered.items()
        for release in map(release_in, versions)
        if release and name == package(base, kernel, prebuilt, release)
    }
    preferred = distribution.default_branch if "{kernel}" in prebuilt.package else None
    return sorted(found, key=lambda offer: (numbers(offer)[0] == preferred, numbers(offer)), reverse=True)


def uncertain_fit(kernel: Kernel, prebuilt: Prebuilt, running: str, release: str) -> list[Blocker]:
    """Return a blocker if the modules may not fit the newest kernel: dnf accepts any installed kernel."""
    # A later build fits the kernels that an earlier build did.
    is_later = is_built(kernel, newest(kernel)) and numbers(release) > numbers(running)
    if "{kernel}" in prebuilt.package or len(kernel.builds) < 2 or is_later:
        return []
    evidence = (
        f"The signed modules of driver {release} may not work with kernel {newest(kernel)}, which a reboot "
        "would start."
    )
    remedy = (
        f"Boot kernel {newest(kernel)} and remove the other kernels, so that dnf can check the modules "
        "against it. Then run again."
    )
    return [Blocker(evidence, remedy)]


def unserved_kernel(kernel: Kernel) -> list[Blocker]:
    """Return a blocker if a newer kernel has no modules. The `reboot` stage covers the running kernel."""
    if newest(kernel) == kernel.release or is_built(kernel, newest(kernel)):
        return []
    evidence = (
        f"The signed modules do not work with kernel {newest(kernel)}, so the next boot would have no driver."
    )
    return [Blocker(evidence, f"Remove kernel {newest(kernel)} until signed modules are available for it.")]


def installed_modules(base: Base) -> list[str]:
    return [name for name in base.installed or {} if _MODULE.fullmatch(name)]


def kernel_packages(base: Base) -> list[str]:
    return [name for name in base.installed or {} if _KERNEL.fullmatch(name)]
