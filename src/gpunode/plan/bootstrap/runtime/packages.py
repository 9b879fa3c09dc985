"""Installs containerd or Docker from Docker's signed packages, or SUSE's, for which Docker builds none."""

import re
from dataclasses import replace

from packaging.version import Version

from gpunode.errors import FileError
from gpunode.formats import templates, toml
from gpunode.formats.releases import numbers
from gpunode.model.engine import runtimes_key
from gpunode.model.engines.containerd.state import CONFIG
from gpunode.model.engines.docker.engine import SNAP_UNIT
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.reads import Path
from gpunode.model.snapshot.toolkit_install import release_in
from gpunode.plan.bootstrap import pinning, repositories, toolkit_sources
from gpunode.plan.bootstrap.actions import Action, MoveAside, PutFile, Refresh, Service
from gpunode.plan.bootstrap.distributions import Distribution
from gpunode.plan.bootstrap.repositories import Repository
from gpunode.plan.bootstrap.runtime import service
from gpunode.plan.bootstrap.runtime.service import Progress, first_program
from gpunode.plan.bootstrap.stage import Blocker, Stage

SITE = "https://download.docker.com/linux"
DEB_FINGERPRINT = "9DC858229FC7DD38854AE2D88D81803C0EBFCD88"
RPM_FINGERPRINT = "060A61C51B558A7F742B77AAC52FEB6B621E9F35"
RELEASES = {"containerd": "2.2.1", "docker": "29.1.3"}
CONTAINERD_PACKAGE = "containerd.io"
OLDEST_CONTAINERD_FOR_DOCKER = Version("1.7.27")
_DAEMONS = {"containerd": "containerd", "docker": "dockerd"}
_USERS_OF_RUNC = ("podman", "buildah", "cri-o")
PATHS: tuple[Path, ...] = (
    *service.program_paths(*_DAEMONS.values()),
    *(("file", service.proxy_drop_in(f"{name}.service")) for name in _DAEMONS),
)


def present(host: HostState, name: str) -> str | None:
    units = [f"{name}.service", SNAP_UNIT] if name == "docker" else [f"{name}.service"]
    found = next((unit for unit in units if unit in host.snapshot.units), None)
    return found or first_program(host.snapshot, _DAEMONS[name])


def differences(host: HostState, name: str) -> list[str]:
    unit, asked = host.snapshot.units.get(f"{name}.service"), host.settings.runtime_version
    release = unit and host.snapshot.version_of(unit.program)
    found = []
    if asked and release and str(release) != asked:
        found.append(
            f"{name} is {release}, not {asked}. gpu_runtime_version does not upgrade an engine that is "
            "already installed."
        )
    if name == "containerd" and _turns_cri_off(host):
        found.append(
            "The CRI plugin of containerd is disabled, so it cannot run pods. Set "
            "gpu_fix=cri-plugin-disabled to enable the plugin."
        )
    return found


def _turns_cri_off(host: HostState) -> bool:
    try:
        names = host.snapshot.parsed(CONFIG, toml.parse).get("disabled_plugins")
    except FileError:
        return False
    return isinstance(names, list) and any("cri" in str(name).split(".") for name in names)


def _repository(host: HostState, distribution: Distribution) -> Repository | None:
    settings = host.settings
    if distribution.family == "suse":
        return None
    directory = f"{settings.runtime_repo or SITE}/{distribution.family}"
    key, given = settings.runtime_repo_key or f"{directory}/gpg", settings.runtime_repo_fingerprint
    if distribution.manager == "apt":
        suite = f"{distribution.codename} stable"
        return Repository("runtime", directory, key, given or (DEB_FINGERPRINT,), suite)
    url = f"{directory}/{distribution.version}/$basearch/stable"
    return Repository("runtime", url, key, given or (RPM_FINGERPRINT,), signs_index=False)


def _releases(host: HostState, distribution: Distribution, name: str) -> dict[str, str]:
    """Return each package's release, the engine's own first. "" stands for the newest on offer."""
    asked = host.settings.runtime_version
    if distribution.family == "suse":
        return {name: asked or ""}
    release = asked or RELEASES[name]
    if name == "containerd":
        return {CONTAINERD_PACKAGE: release}
    has_containerd = host.snapshot.system.version_of(CONTAINERD_PACKAGE)
    beneath = {} if has_containerd else {CONTAINERD_PACKAGE: RELEASES["containerd"]}
    return {"docker-ce": release, "docker-ce-cli": release, **beneath}


def _version(base: Base, distribution: Distribution, package: str, release: str) -> str | None:
    """Return a release as the package manager spells it, or None if it is surely not on offer."""
    offered = base.offered.get(package, ())
    if builds := [build for build in offered if not release or str(release_in(build)) == release]:
        return max(builds, key=numbers)
    if base.are_offers_whole:
        return None
    epoch = "5:" if package.startswith("docker-ce") else ""
    return f"{epoch}{release}-*" if distribution.manager == "apt" else release


def _conflicts(host: HostState, distribution: Distribution, name: str, progress: Progress) -> list[Blocker]:
    """Return a blocker for whatever the new packages would remove, upgrade or overwrite."""
    base, found = host.snapshot.system, []
    keep = f"Install {name} from the distribution's own packages yourself, and run again."
    if name == "docker" and base.version_of("podman-docker"):
        found.append(
            Blocker(
                "The podman-docker package already provides the `docker` command.",
                "Remove the podman-docker package.",
            )
        )
    if distribution.family == "suse":
        if host.settings.runtime_repo:
            evidence = (
                f"gpu_runtime_repo is set, but {name} comes from the distribution's own repositories on "
                f"{distribution.name}."
            )
            remedy = (
                "Unset gpu_runtime_repo for this host. To use a mirror, mirror the distribution's "
                "repositories."
            )
            found.append(Blocker(evidence, remedy))
        return found
    if name == "docker" and not progress.is_unfinished and (existing := present(host, "containerd")):
        release = release_in(base.version_of(CONTAINERD_PACKAGE) or "")
        if release is None or release < OLDEST_CONTAINERD_FOR_DOCKER:
            found.append(
                Blocker(
                    f"Docker's packages would replace the containerd that is already installed ({existing}).",
                    keep,
                )
            )
    if base.version_of("runc") and (users := [user for user in _USERS_OF_RUNC if base.version_of(user)]):
        found.append(
            Blocker(f"{CONTAINERD_PACKAGE} would replace the runc package, which {users[0]} may use.", keep)
        )
    return found


def _is_packaged_stub(host: HostState) -> bool:
    """Return whether containerd's config is at most the stub that a removed containerd.io leaves."""
    return set(host.snapshot.parsed(CONFIG, toml.parse)) <= {"disabled_plugins"}


def _unfit_config(host: HostState) -> list[Blocker]:
    """Return a blocker if a config that was put there ahead of containerd cannot be used as it is."""
    try:
        if _is_packaged_stub(host):
            return []
        if _turns_cri_off(host):
            problem = f"{CONFIG} disables the CRI plugin."
        elif not re.search(r"(?m)^[^#\n]*\bSystemdCgroup\s*=\s*true", host.snapshot.text(CONFIG) or ""):
            problem = f"{CONFIG} does not set SystemdCgroup = true."
        else:
            return []
    except FileError as error:
        problem = str(error)
    return [Blocker(problem, f"Fix {CONFIG}, or move it away so that gpunode writes a new config.")]


def _config(host: HostState, version: str) -> list[Action]:
    """Write the config before the package, which would start with CRI off. dpkg and rpm keep the file."""
    if not _is_packaged_stub(host):
        return []
    release = release_in(version)
    dialect = 3 if release and release.major >= 2 else 2
    text = templates.render(
        "containerd-bootstrap.toml", host.settings.templates, version=dialect, runtimes=runtimes_key(dialect)
    )
    aside = [] if host.snapshot.is_absent(CONFIG) else [MoveAside(CONFIG, f"{CONFIG}.gpunode.disabled")]
    return [*aside, PutFile(CONFIG, text)]


def stage(host: HostState, distribution: Distribution, progress: Progress) -> Stage:
    base, name, manager = host.snapshot.system, progress.name, distribution.manager
    unit, releases = f"{name}.service", _releases(host, distribution, name)
    wanted = ", ".join(f"{package} {release}".strip() for package, release in releases.items())
    planned = Stage("runtime", f"The chosen runtime is {wanted}, run by {unit}.")
    if all(map(base.version_of, releases)):
        holds = pinning.hold(base, manager, [*releases, CONTAINERD_PACKAGE])
        last = progress.finish() if service.is_up(host.snapshot, unit) else Service(unit)
        return replace(planned, actions=(*holds, last))
    blockers = _conflicts(host, distribution, name, progress)
    if blockers := blockers + (_unfit_config(host) if name == "containerd" else []):
        return replace(planned, blockers=tuple(blockers))
    writes = (
        f" It first writes {CONFIG}, which enables CRI and the systemd cgroup driver."
        if name == "containerd"
        else ""
    )
    later = (
        f"After the package lists are refreshed, gpunode installs and holds {wanted}, and starts "
        f"{unit}.{writes}"
    )
    moves, repository = toolkit_sources.clashing_sources(host), _repository(host, distribution)
    if setup := repositories.setup(host, manager, repository) if repository else ():
        return replace(planned, actions=(*moves, *setup), later=later)
    versions = {package: _version(base, distribution, package, releases[package]) for package in releases}
    if missing := [package for package, version in versions.items() if version is None]:
        if not repositories.are_lists_fresh(base):
            return replace(planned, actions=(*moves, Refresh(manager)), later=later)
        remedy = "Set gpu_runtime_version to an available release."
        if distribution.id == "sles":
            remedy += " On SLES, the Containers module must also be enabled."
        blocker = pinning.not_offered(base, missing[0], releases[missing[0]], remedy)
        return replace(planned, blockers=(blocker,))
    known = {package: version or "" for package, version in versions.items()}
    replaces = ("runc",) if CONTAINERD_PACKAGE in known and base.version_of("runc") else ()
    actions = (
        *moves,
        *progress.begin(),
        *(_config(host, next(iter(known.values()))) if name == "containerd" else ()),
        *service.proxy(host.snapshot, host.settings, unit),
        *pinning.install(base, manager, known, replaces),
        Service(unit),
    )
    return replace(planned, actions=actions)
