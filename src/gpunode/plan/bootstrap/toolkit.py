"""The toolkit's four packages at one release: a stage of a bootstrap, and the package fixes."""

from dataclasses import replace

from packaging.version import Version

from gpunode.model import distributions
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.toolkit_install import release_in
from gpunode.model.toolkit.install import PACKAGED_BINARY, Toolkit
from gpunode.plan.bootstrap import pinning, repositories, toolkit_sources
from gpunode.plan.bootstrap.actions import Manager, Refresh
from gpunode.plan.bootstrap.stage import Blocker, Stage
from gpunode.rules.toolkit import upgrade
from gpunode.rules.toolkit.advisories import ADVISORIES, SAFE_RELEASE
from gpunode.rules.toolkit.packages import BASE_PACKAGE, PACKAGES
from gpunode.rules.toolkit.upgrade import FIRST_IN_FOUR_PACKAGES

EXTENSIONS = "nvidia-container-toolkit-operator-extensions"  # It requires the base package's exact version.
# The base package breaks these, up to that release.
_SUPERSEDED = {"nvidia-container-runtime": Version("3.5.0"), "nvidia-container-runtime-hook": Version("99")}
_WRAPPER = "nvidia-docker2"


def _blocked(evidence: str, remedy: str) -> Stage:
    return Stage("toolkit", "The toolkit cannot be installed.", blockers=(Blocker(evidence, remedy),))


def stage(host: HostState, fix: str | None = None) -> Stage:
    """Plan the toolkit's stage. `fix` is the release that a package fix asks for, whatever is installed."""
    if fix:
        return _for_fix(host, Version(fix))
    base, asked = host.snapshot.system, host.settings.toolkit_version
    manager = distributions.manager_of(base)
    if manager is None or base.installed is None:
        return Stage("toolkit", "gpunode cannot plan the toolkit install on this system.")
    found = [toolkit for toolkit in host.toolkits if not host.operator.is_left_over(toolkit)]
    if host.operator.installer or any(toolkit.is_operators for toolkit in found):
        ignored = (
            "gpu_toolkit_version is ignored on this host. Set toolkit.version in the GPU Operator's Helm "
            "values instead."
        )
        return Stage("toolkit", "The GPU Operator manages the toolkit.", notices=(ignored,) if asked else ())
    if host.platform.suppliers == ("dra",) and not asked:
        return Stage("toolkit", "NVIDIA's DRA driver hands out the GPUs, and needs no toolkit.")
    release = upgrade.wanted_release(host)
    if unpackaged := next((toolkit for toolkit in found if not toolkit.packages), None):
        if not asked or unpackaged.version == release:
            return _kept(host, manager, unpackaged)
        return _blocked(
            f"{unpackaged.binary} was not installed from a package, and is not release {release}.",
            f"Remove the toolkit in {unpackaged.directory}. To keep it instead, unset gpu_toolkit_version.",
        )
    releases = {release_in(base.version_of(name) or "") for name in PACKAGES}
    if found and (releases == {release} if asked else _is_sound(host, found[0])):
        return _kept(host, manager, found[0])
    return _brought_to(host, manager, release if asked else _on_offer(base, release))


def _offers(base: Base) -> list[Version]:
    """Return the releases on offer in NVIDIA's own builds, the oldest first."""
    releases = pinning.releases_on_offer(base, BASE_PACKAGE)
    return [release for release in releases if f"{release}-1" in base.offered[BASE_PACKAGE]]


def _on_offer(base: Base, release: Version) -> Version:
    """Return the release, or the newest on offer where a mirror has only later ones."""
    offers = _offers(base)
    return release if release in offers else max([release, *offers])


def _for_fix(host: HostState, release: Version) -> Stage:
    base = host.snapshot.system
    manager = distributions.manager_of(base)
    by_hand = f"Install release {release} of the NVIDIA Container Toolkit yourself."
    if manager is None:
        return _blocked(distributions.refusal(base), by_hand)
    if base.installed is None:
        return _blocked("The package database cannot be read.", by_hand)
    return _brought_to(host, manager, release)


def _is_sound(host: HostState, toolkit: Toolkit) -> bool:
    """Return whether the toolkit's packages are configured, and NVIDIA's are all at one release."""
    # A distribution updates its packages singly. The base package is enough, unless we began the install.
    base = host.snapshot.system
    nvidias = {package.release for package in toolkit.packages.values() if package.by_nvidia}
    has_all = all(base.version_of(name) for name in PACKAGES)
    is_configured = all(base.version_of(name) for name in toolkit.packages)
    return len(nvidias) < 2 and is_configured and (has_all or not _has_our_source(base))


def _has_our_source(base: Base) -> bool:
    return any(map(toolkit_sources.is_ours, base.sources))


def _kept(host: HostState, manager: Manager, toolkit: Toolkit) -> Stage:
    """Plan to keep the toolkit. A hold bars security updates, so a vulnerable release gets none unasked."""
    base = host.snapshot.system
    is_ours = _has_our_source(base) or toolkit.version == SAFE_RELEASE
    is_pinned = host.settings.toolkit_version or (is_ours and not _if_vulnerable(toolkit.version))
    holds = pinning.hold(base, manager, PACKAGES) if is_pinned and toolkit.packages else []
    which = toolkit.version or f"The toolkit in {toolkit.directory}"
    summary = f"{which} is installed, and gpunode keeps it."
    return Stage("toolkit", summary, tuple(holds), notices=_if_vulnerable(toolkit.version))


def _if_vulnerable(release: Version | None) -> tuple[str, ...]:
    if release is None or release >= SAFE_RELEASE:
        return ()
    return (f"{_vulnerabilities(release)} Set gpu_toolkit_version={SAFE_RELEASE} or later.",)


def _vulnerabilities(release: Version) -> str:
    cves = [advisory.cve for advisory in ADVISORIES if release < Version(advisory.fixed)]
    return f"Toolkit {release} has known vulnerabilities, such as {', '.join(cves[-3:])}."


def _superseded(base: Base) -> tuple[str, ...]:
    releases = {name: release_in(base.version_of(name) or "") for name in _SUPERSEDED}
    return tuple(name for name, release in releases.items() if release and release <= _SUPERSEDED[name])


def _brought_to(host: HostState, manager: Manager, release: Version) -> Stage:
    base, version = host.snapshot.system, f"{release}-1"
    names = [*PACKAGES, EXTENSIONS] if EXTENSIONS in (base.installed or {}) else [*PACKAGES]
    if all(base.version_of(name) == version for name in names):
        if not host.snapshot.program(PACKAGED_BINARY).executable:
            evidence = f"{BASE_PACKAGE} is installed, but {PACKAGED_BINARY} is missing."
            return _blocked(evidence, f"Reinstall {BASE_PACKAGE}.")
        return Stage("toolkit", f"{release} is installed.", tuple(pinning.hold(base, manager, names)))
    if release < FIRST_IN_FOUR_PACKAGES:
        evidence = (
            f"gpunode cannot install toolkit {release}, because releases before {FIRST_IN_FOUR_PACKAGES} "
            "are packaged differently."
        )
        return _blocked(evidence, f"Set gpu_toolkit_version={SAFE_RELEASE} or later.")
    if (old := _superseded(base)) and base.version_of(_WRAPPER):
        return _blocked(
            f"The new toolkit replaces {old[0]}. That would also remove {_WRAPPER}, which owns "
            "/etc/docker/daemon.json.",
            f"Back up /etc/docker/daemon.json, remove the {_WRAPPER} package, and then restore the file.",
        )
    had = next(filter(None, map(base.version_of, PACKAGES)), None)
    planned = Stage(
        "toolkit",
        f"The chosen release is {release}{f', which replaces {had}' if had else ''}.",
        notices=(*_if_vulnerable(release), *upgrade.side_effects(host, release)),
        disruption=" ".join(map(str, upgrade.disruptions(host, release))),
    )
    return _next_step(host, manager, planned, dict.fromkeys(names, version))


def _next_step(host: HostState, manager: Manager, planned: Stage, versions: dict[str, str]) -> Stage:
    base, version = host.snapshot.system, versions[BASE_PACKAGE]
    later = (
        f"After the package lists are refreshed, gpunode installs and holds {', '.join(versions)} at "
        f"{version}."
    )
    if moves := toolkit_sources.clashing_sources(host):
        later = f"gpunode then adds NVIDIA's repository if it is missing. {later}"
        return replace(planned, actions=moves, later=later)
    if setup := repositories.setup(host, manager, toolkit_sources.repository(host, manager)):
        return replace(planned, actions=setup, later=later)
    missing = [name for name in versions if version not in base.offered.get(name, ())]
    if missing and base.are_offers_whole:
        if not repositories.are_lists_fresh(base):
            return replace(planned, actions=(Refresh(manager),), later=later)
        remedy = (
            "Set gpu_toolkit_version to an available release. If you use a mirror, check that it is up to "
            "date."
        )
        if (offers := _offers(base)) and offers[-1] < SAFE_RELEASE:
            remedy = f"{_vulnerabilities(offers[-1])} {remedy}"
        return replace(planned, blockers=(pinning.not_offered(base, missing[0], version, remedy),))
    return replace(planned, actions=tuple(pinning.install(base, manager, versions, _superseded(base))))
