"""The signed open modules that Red Hat and AlmaLinux build. The libraries stay NVIDIA's."""

import re

from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.kernel import Kernel
from gpunode.plan.bootstrap.distributions import Distribution, Prebuilt
from gpunode.plan.bootstrap.driver.kernel import is_built, newest
from gpunode.plan.bootstrap.driver.recipes import numbers, release_in
from gpunode.plan.bootstrap.stage import Blocker

# dnf would meet a module's needs with the core of another kernel, which boots without most drivers.
ANY_KERNEL = "kernel*"
_KERNEL = re.compile(r"kernel(-64k)?(-core|-modules(-\w+)?|-devel(-matched)?|-uki-virt)?")
_MODULE = re.compile(r"kmod-(64k-)?nvidia-open(-\d.*)?|nvidia-open-kmod")


def package(base: Base, kernel: Kernel, prebuilt: Prebuilt, release: str) -> str:
    """For the kernel of the next boot. weak-updates may have given that another kernel's build."""
    version, _, variant = newest(kernel).partition("+")
    short = re.split(r"\.el\d", version)[0]
    name = prebuilt.package.format(variant=variant and f"{variant}-", release=release, kernel=short)
    if base.version_of(name) or not is_built(kernel, newest(kernel)):
        return name
    others = (one for one in installed_modules(base) if release_in(base.version_of(one) or "") == release)
    return next(others, name)


def releases(base: Base, kernel: Kernel, distribution: Distribution) -> list[str]:
    """Those on offer, the best first. Where the name has no kernel, the newest is the likeliest to fit."""
    prebuilt = distribution.prebuilt
    assert prebuilt
    found = {
        release
        for name, versions in base.offered.items()
        for release in map(release_in, versions)
        if release and name == package(base, kernel, prebuilt, release)
    }
    liked = distribution.default_branch if "{kernel}" in prebuilt.package else None
    return sorted(found, key=lambda one: (numbers(one)[0] == liked, numbers(one)), reverse=True)


def doubt_of_fit(kernel: Kernel, prebuilt: Prebuilt, running: str, release: str) -> list[Blocker]:
    """dnf is content if any installed kernel fits. A later build fits the kernels that an earlier one did."""
    is_later = is_built(kernel, newest(kernel)) and numbers(release) > numbers(running)
    if "{kernel}" in prebuilt.package or len(kernel.builds) < 2 or is_later:
        return []
    evidence = f"The signed modules of {release} may not fit {newest(kernel)}, which a reboot would start."
    return [
        Blocker(evidence, "Boot that kernel and remove the others, so that dnf can tell. Then run again.")
    ]


def unserved_kernel(kernel: Kernel) -> list[Blocker]:
    """For the running kernel, the stage `reboot` says so."""
    if newest(kernel) == kernel.release or is_built(kernel, newest(kernel)):
        return []
    evidence = f"The signed modules do not fit {newest(kernel)}, so the next boot would have no driver."
    return [Blocker(evidence, "Remove that kernel until there is a build for it.")]


def installed_modules(base: Base) -> list[str]:
    return [name for name in base.installed or {} if _MODULE.fullmatch(name)]


def kernel_packages(base: Base) -> list[str]:
    return [name for name in base.installed or {} if _KERNEL.fullmatch(name)]
