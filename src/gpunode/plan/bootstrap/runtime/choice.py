"""Chooses the packages of containerd or Docker, their releases, and which of them to hold."""

from dataclasses import dataclass

from packaging.version import Version

from gpunode.formats.releases import numbers
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.toolkit_install import release_in
from gpunode.plan.bootstrap import pinning
from gpunode.plan.bootstrap.actions import Manager
from gpunode.plan.bootstrap.runtime import advisories, sources
from gpunode.plan.bootstrap.runtime.sources import CONTAINERD_PACKAGE

# The last major release whose config and API gpunode knows. A later one is taken only for want of another.
_KNOWN_MAJOR = {"containerd": 2, "docker": 29}


@dataclass(frozen=True)
class Choice:
    """The release that one engine's packages have, or are to get."""

    engine: str
    packages: tuple[str, ...]
    release: Version | None  # None while it is left to the package manager.
    is_asked: bool = False

    @property
    def is_dockers(self) -> bool:
        return self.packages == sources.OF_DOCKER[self.engine]

    @property
    def vulnerabilities(self) -> str:
        return advisories.described(self.engine, self.release) if self.release else ""

    @property
    def held(self) -> tuple[str, ...]:
        """The packages to hold. A hold bars security updates, so a vulnerable release gets none unasked."""
        return self.packages if self.is_asked or (self.release and not self.vulnerabilities) else ()

    def notices(self, base: Base) -> list[str]:
        if not self.vulnerabilities:
            return []
        backports = "" if self.is_dockers else " The distribution's build may have the fixes all the same."
        is_held = self.held or base.is_held(self.packages[0])
        updates = "is held, so updates pass it by" if is_held else "is not held, so updates can reach it"
        return [f"{self.vulnerabilities}{backports} The {self.packages[0]} package {updates}."]

    def versions(self, base: Base, manager: Manager) -> dict[str, str | None]:
        """Return each version as the package manager spells it, or None if it is surely not on offer."""
        return {package: self._version(base, manager, package) for package in self.packages}

    def _version(self, base: Base, manager: Manager, package: str) -> str | None:
        offered = base.offered.get(package, ())
        if self.release is None:
            return "" if offered or not base.are_offers_whole else None
        if builds := [build for build in offered if release_in(build) == self.release]:
            return max(builds, key=numbers)
        if base.are_offers_whole:
            return None
        epoch = "5:" if package.startswith("docker-ce") else ""
        return f"{epoch}{self.release}{'-' * self.is_dockers}*" if manager == "apt" else str(self.release)


def installed(base: Base, engine: str, packages: tuple[str, ...]) -> Choice:
    return Choice(engine, packages, release_in(base.version_of(packages[0]) or ""))


def _default(base: Base, engine: str) -> Version:
    """Return the newest safe release on offer, or else the newest. With no offer, the last known one."""

    def rank(release: Version) -> tuple[bool, bool, Version]:
        return not advisories.cves(engine, release), release.major <= _KNOWN_MAJOR[engine], release

    offers = pinning.releases_on_offer(base, sources.OF_DOCKER[engine][0])
    return max(offers or advisories.safe_releases(engine), key=rank)


def _of_engine(base: Base, engine: str, packages: tuple[str, ...], asked: str | None) -> Choice:
    if all(map(base.version_of, packages)):
        release = installed(base, engine, packages).release
        return Choice(engine, packages, release, is_asked=str(release) == asked)
    if asked:
        return Choice(engine, packages, Version(asked), is_asked=True)
    # Among a distribution's builds, its package manager knows which is meant, and which is a backport.
    return Choice(engine, packages, _default(base, engine) if packages == sources.OF_DOCKER[engine] else None)


def choose(host: HostState, manager: Manager, engine: str) -> list[Choice]:
    """Return the engine's choice, and then that of the containerd.io which Docker's packages run on."""
    base, asked = host.snapshot.system, host.settings.runtime_version
    if sources.repository(host) is None:
        return [_of_engine(base, engine, sources.own_packages(base, manager, engine), asked)]
    beneath = [_of_engine(base, "containerd", (CONTAINERD_PACKAGE,), None)] if engine == "docker" else []
    return [_of_engine(base, engine, sources.OF_DOCKER[engine], asked), *beneath]
