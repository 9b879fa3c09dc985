"""Chooses the driver to install: whose packages, of which branch, with which modules."""

from dataclasses import dataclass, replace
from functools import cached_property

from gpunode.formats.releases import is_within, numbers
from gpunode.model.distributions import ARCHITECTURES, Distribution, Origin, Prebuilt
from gpunode.model.gpu.generations import Modules
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.kernel import Kernel
from gpunode.plan.bootstrap.driver import cards, prebuilt, recipes, signing
from gpunode.plan.bootstrap.driver import kernel as driver_kernel
from gpunode.plan.bootstrap.driver.present import present, recorded
from gpunode.plan.bootstrap.driver.recipes import Recipe, release_in
from gpunode.plan.bootstrap.repositories import Repository

CUDA_REPOSITORIES = "https://developer.download.nvidia.com/compute/cuda/repos"


@dataclass(frozen=True)
class Choice:
    host: HostState
    kernel: Kernel  # With every installed kernel's build, which the snapshot's may lack.
    distribution: Distribution
    origin: Origin
    wanted: str  # A branch, or more of a version.
    modules: Modules
    is_signed: bool

    @property
    def branch(self) -> int:
        return numbers(self.wanted)[0]

    @property
    def recipe(self) -> Recipe:
        return recipes.RECIPES[self.distribution.family, self.origin]

    def fill(self, name: str) -> str:
        kernel = driver_kernel.flavour(self.host.snapshot.system, self.distribution)
        series = "G06" if self.branch <= recipes.LAST_OF_G06 else "G07"
        suffix = "-open" if self.modules == "open" else ""
        return name.format(branch=self.branch, series=series, open=suffix, kernel=kernel)

    @property
    def prebuilt(self) -> Prebuilt | None:
        return self.distribution.prebuilt if self.is_signed else None

    @property
    def module_package(self) -> str:
        if self.prebuilt:
            return prebuilt.package(self.host.snapshot.system, self.kernel, self.prebuilt, self.wanted)
        recipe, is_open = self.recipe, self.modules == "open"
        if self.is_signed:
            return self.fill(recipe.signed_open if is_open else recipe.signed_proprietary)
        return self.fill(recipe.open if is_open else recipe.proprietary)

    @property
    def follows_kernel(self) -> bool:
        """Whether the module package has the kernel's version, as Canonical's signed modules do."""
        return self.module_package.startswith("linux-modules-")

    @cached_property
    def exact(self) -> list[str]:
        """The packages that must be at one version."""
        recipe, base = self.recipe, self.host.snapshot.system
        fabric = recipe.fabric if self.branch >= recipes.PLAIN_FABRIC_NAMES else recipe.old_fabric
        names = map(self.fill, (*recipe.libraries, *(fabric if cards.has_switches(base) else ())))
        return [*names, *([] if self.follows_kernel else [self.module_package])]

    @property
    def imex(self) -> str:
        """The package for NVLink between machines, or "" for cards without. One machine works without it."""
        is_plain = self.origin == "nvidia" and self.branch >= recipes.PLAIN_FABRIC_NAMES
        name = "nvidia-imex" if is_plain else f"nvidia-imex-{self.branch}"
        return name if cards.are_coherent(self.host.snapshot.system) else ""

    @property
    def others(self) -> list[str]:
        return [
            *self.recipe.others,
            *([self.module_package] if self.follows_kernel else []),
            *([] if self.is_signed else ["dkms", *self.distribution.build_tools]),
            *(recipes.NVLINK5 if cards.has_nvlink5(self.host.snapshot.system) else ()),
        ]

    @property
    def unconfirmed(self) -> list[str]:
        """The package names that no publisher's index confirms, and that the host's lists lack too."""
        base, unsure = self.host.snapshot.system, set(map(self.fill, self.recipe.unconfirmed))
        known = {*base.offered, *(base.installed or {})}
        return [name for name in (*self.exact, *self.others) if name in unsure and name not in known]

    def releases_of(self, package: str) -> set[str]:
        base = self.host.snapshot.system
        versions = [*base.offered.get(package, []), base.version_of(package) or ""]
        return set(map(release_in, versions)) - {""}

    @cached_property
    def release(self) -> str:
        """The installed release if it fits, or else the newest that all the packages have, or ""."""
        common = set.intersection(*map(self.releases_of, self.exact))
        fitting = {release for release in common if is_within(release, self.wanted)}
        if is_within(installed := present(self.host), self.wanted):
            return installed if installed in fitting else ""
        return max(fitting, key=numbers, default="")

    @property
    def repository(self) -> Repository | None:
        distribution, settings = self.distribution, self.host.settings
        if self.origin != "nvidia" or distribution.cuda_key is None:
            return None
        machine = self.host.snapshot.system.architecture
        directory = (machine == "aarch64" and distribution.cuda_arm_directory) or distribution.cuda_directory
        url = f"{settings.driver_repo or CUDA_REPOSITORIES}/{directory}/{ARCHITECTURES[machine].cuda}"
        key = settings.driver_repo_key or f"{url}/{distribution.cuda_key.file}"
        fingerprints = settings.driver_repo_fingerprint or (distribution.cuda_key.fingerprint,)
        return Repository("driver", url, key, fingerprints)

    def __str__(self) -> str:
        whose = "NVIDIA's repository" if self.origin == "nvidia" else f"{self.distribution.name}'s archive"
        kind = f"signed {self.modules}" if self.is_signed else self.modules
        return f"The chosen driver is {self.release or self.wanted} with {kind} kernel modules, from {whose}."


def _origin(host: HostState, distribution: Distribution) -> Origin:
    settings, origins = host.settings, distribution.origins
    if settings.driver_source in origins:
        return "nvidia" if settings.driver_source == "nvidia" else "distribution"
    if len(origins) == 1:
        return origins[0]
    if settings.driver_version:
        return "distribution" if numbers(settings.driver_version)[0] == distribution.own_branch else "nvidia"
    if earlier := recorded(host).get("source"):
        return "distribution" if earlier == "distribution" else "nvidia"
    generations = map(cards.generation, cards.to_drive(host.snapshot.system))
    drives_all = all(generation.has_branch(distribution.default_branch) for generation in generations)
    return "nvidia" if drives_all else "distribution"


def _wanted(host: HostState, distribution: Distribution, origin: Origin) -> str:
    record = recorded(host)
    own_branch = distribution.own_branch if origin == "distribution" else None
    ours = record.get("version", "") if record.get("source") == origin else ""
    earlier = release_in(ours if record else present(host)).partition(".")[0]
    return host.settings.driver_version or str(own_branch or earlier or distribution.default_branch)


def _modules(host: HostState, distribution: Distribution, origin: Origin, branch: int) -> Modules:
    if host.settings.driver_modules != "auto":
        return "open" if host.settings.driver_modules == "open" else "proprietary"
    if branch >= recipes.FIRST_ONLY_OPEN:
        return "open"
    # A cloud's choice gives way where only the open modules come signed, since no others could load.
    recipe = recipes.RECIPES[distribution.family, origin]
    signs_only_open = (distribution.prebuilt or recipe.signed_open) and not recipe.signed_proprietary
    is_clouds = cards.does_cloud_choose_proprietary(host.snapshot.system)
    is_clouds = is_clouds and not (signs_only_open and _wants_signed(host))
    # Before 560, the open modules were not NVIDIA's default, and were rough on GeForce cards.
    preferred = recorded(host).get("modules") or ("proprietary" if is_clouds or branch < 560 else "open")
    order: tuple[Modules, ...] = ("open", "proprietary") if preferred == "open" else ("proprietary", "open")
    generations = [cards.generation(card) for card in cards.to_drive(host.snapshot.system)]
    fitting = (kind for kind in order if all(kind in generation.modules for generation in generations))
    return next(fitting, order[0])


def _wants_signed(host: HostState) -> bool:
    """Return whether to use signed modules: not if DKMS's modules have loaded or their key is enrolled."""
    kernel, earlier = host.snapshot.kernel, recorded(host).get("signed")
    if earlier == "yes" or (earlier and host.driver and host.driver.loaded):
        return earlier == "yes"
    if earlier and kernel and present(host):
        return signing.needs_enrolment(host.snapshot.system, kernel)
    return bool(kernel and (kernel.secure_boot or kernel.demands_signatures))


def _is_available(signed: Choice) -> bool:
    """Return whether this kernel may have a signed build. Lists without the libraries count as unread."""
    base, name = signed.host.snapshot.system, signed.module_package
    has_lists = base.are_offers_whole and signed.exact[0] in base.offered
    return bool(name) and (not has_lists or name in base.offered or bool(base.version_of(name)))


def prebuilt_wanted(choice: Choice) -> Prebuilt | None:
    """Return the distribution's signed modules, if this host should have them."""
    # The installed packages decide, since the record may be of a change that was never made.
    host, installed = choice.host, present(choice.host)
    if choice.modules != "open" or host.settings.driver_source == "nvidia":
        return None
    if prebuilt.installed_modules(host.snapshot.system):
        return choice.distribution.prebuilt
    keeps_dkms = installed and is_within(installed, host.settings.driver_version or installed)
    return choice.distribution.prebuilt if not keeps_dkms and _wants_signed(host) else None


def _with_prebuilt(signed: Choice) -> Choice | None:
    """Return the choice at a release that has signed modules, or None to fall back to DKMS."""
    # A host that has signed modules never falls back, since DKMS's could not load there.
    host, asked = signed.host, signed.host.settings.driver_version
    installed = present(host) if prebuilt.installed_modules(host.snapshot.system) else ""
    if installed and is_within(installed, asked or installed):
        return replace(signed, wanted=installed)
    releases = prebuilt.releases(host.snapshot.system, signed.kernel, signed.distribution)
    fitting = (release for release in releases if is_within(release, asked or release))
    choices = (replace(signed, wanted=release) for release in fitting)
    return next((choice for choice in choices if choice.release), signed if installed else None)


def choose(host: HostState, kernel: Kernel, distribution: Distribution) -> Choice:
    """Choose the driver. What no setting decides stays as last time, so that a new default moves no host."""
    origin = _origin(host, distribution)
    wanted = _wanted(host, distribution, origin)
    modules = _modules(host, distribution, origin, numbers(wanted)[0])
    signed = Choice(host, kernel, distribution, origin, wanted, modules, is_signed=True)
    unsigned = replace(signed, is_signed=False)
    if distribution.prebuilt:
        return (_with_prebuilt(signed) if prebuilt_wanted(signed) else None) or unsigned
    return signed if _wants_signed(host) and _is_available(signed) else unsigned
