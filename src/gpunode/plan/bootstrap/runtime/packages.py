"""Installs containerd or Docker from packages, and starts it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from gpunode.errors import FileError
from gpunode.formats import templates, toml
from gpunode.model import distributions
from gpunode.model.engine import runtimes_key
from gpunode.model.engines.containerd.state import CONFIG
from gpunode.model.engines.docker.engine import SNAP_UNIT
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.reads import Path
from gpunode.model.snapshot.toolkit_install import release_in
from gpunode.plan.bootstrap import pinning, repositories, toolkit_sources
from gpunode.plan.bootstrap.actions import Action, Hold, Manager, MoveAside, PutFile, Refresh, Service
from gpunode.plan.bootstrap.runtime import choice, netfilter, service, sources
from gpunode.plan.bootstrap.runtime.choice import Choice
from gpunode.plan.bootstrap.runtime.service import Progress, first_program
from gpunode.plan.bootstrap.runtime.sources import CONTAINERD_PACKAGE
from gpunode.plan.bootstrap.stage import Blocker, Stage

# From each release of docker-ce on, the oldest containerd.io that it leaves in place.
_OLDEST_CONTAINERD = {Version("0"): Version("1.7.27"), Version("29.6.0"): Version("2.1.5")}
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


def vulnerabilities(host: HostState, manager: Manager, name: str) -> list[str]:
    """Return notices for the installed packages of an engine, and of the containerd beneath Docker."""
    base = host.snapshot.system
    return [
        notice
        for engine in dict.fromkeys([name, "containerd"])
        for packages in (sources.OF_DOCKER[engine], sources.own_packages(base, manager, engine))
        for notice in choice.installed(base, engine, packages).notices(base)
    ]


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


def _keeps_containerd(host: HostState, docker: Choice) -> bool:
    """Return whether the containerd that is there satisfies the new Docker's packages."""
    base = host.snapshot.system
    if not (docker.is_dockers and docker.release):
        return bool(base.version_of("containerd"))
    release = release_in(base.version_of(CONTAINERD_PACKAGE) or "")
    oldest = max(oldest for since, oldest in _OLDEST_CONTAINERD.items() if since <= docker.release)
    return release is not None and release >= oldest


def _conflicts(host: HostState, chosen: Choice, progress: Progress) -> Iterator[Blocker]:
    """Yield a blocker for whatever the new packages would remove, upgrade or overwrite."""
    base, name = host.snapshot.system, chosen.engine
    keep = f"Install {name} yourself, from packages that fit those on the host, and run again."
    if name == "docker" and base.version_of("podman-docker"):
        yield Blocker(
            "The podman-docker package already provides the `docker` command.",
            "Remove the podman-docker package.",
        )
    if host.settings.runtime_repo and not chosen.is_dockers:
        yield Blocker(
            f"gpu_runtime_repo is set, but {name} comes from the distribution's own repositories on "
            f"{distributions.name_of(base)}.",
            "Unset gpu_runtime_repo for this host. To use a mirror, mirror the distribution's repositories.",
        )
    existing = name == "docker" and not progress.is_unfinished and present(host, "containerd")
    if existing and not _keeps_containerd(host, chosen):
        evidence = f"Docker's packages would replace the containerd that is already installed ({existing})."
        yield Blocker(evidence, keep)
    users = [user for user in _USERS_OF_RUNC if base.version_of(user)]
    if chosen.is_dockers and users and base.version_of("runc"):
        yield Blocker(f"{CONTAINERD_PACKAGE} would replace the runc package, which {users[0]} may use.", keep)


def _unavailable(host: HostState, manager: Manager, needed: list[Choice]) -> Iterator[Blocker]:
    """Yield a blocker for each package that is not on offer, or only in a release that no default takes."""
    base = host.snapshot.system
    for chosen in needed:
        remedy = "Set gpu_runtime_version to an available release."
        if not chosen.is_asked:
            remedy = f"Enable a repository that has it, or install {needed[0].engine} yourself."
        if base.distribution == "sles":
            remedy += " On SLES, the Containers module must be enabled."
        missing = [package for package, version in chosen.versions(base, manager).items() if version is None]
        if missing:
            yield pinning.not_offered(base, missing[0], str(chosen.release or ""), remedy)
        elif chosen.vulnerabilities and not host.settings.runtime_version:
            yield Blocker(
                f"The repository offers no safe release of {chosen.packages[0]}. {chosen.vulnerabilities}",
                "If you use a mirror, bring it up to date. To accept the vulnerabilities, set "
                f"gpu_runtime_version={needed[0].release}.",
            )
    yield from netfilter.blockers(host)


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


def _config(host: HostState, chosen: Choice) -> list[Action]:
    """Write the config before the package, which would start with CRI off. dpkg and rpm keep the file."""
    if not _is_packaged_stub(host):
        return []
    offers = pinning.releases_on_offer(host.snapshot.system, chosen.packages[0])
    oldest = chosen.release or min(offers, default=None)
    dialect = 3 if oldest and oldest.major >= 2 else 2  # containerd 2 reads both.
    text = templates.render(
        "containerd-bootstrap.toml", host.settings.templates, version=dialect, runtimes=runtimes_key(dialect)
    )
    aside = [] if host.snapshot.is_absent(CONFIG) else [MoveAside(CONFIG, f"{CONFIG}.gpunode.disabled")]
    return [*aside, PutFile(CONFIG, text)]


def _named(choices: list[Choice]) -> str:
    return ", ".join(f"{name} {one.release or ''}".strip() for one in choices for name in one.packages)


def _installs(host: HostState, manager: Manager, needed: list[Choice]) -> list[Action]:
    base = host.snapshot.system
    versions = {name: text or "" for one in needed for name, text in one.versions(base, manager).items()}
    replaces = ("runc",) if CONTAINERD_PACKAGE in versions and base.version_of("runc") else ()
    held = tuple(name for chosen in needed for name in chosen.held)
    installs = [
        one for one in pinning.install(base, manager, versions, replaces) if not isinstance(one, Hold)
    ]
    return [*netfilter.actions(host), *installs, *([Hold(manager, held)] if held else [])]


def stage(host: HostState, manager: Manager, progress: Progress) -> Stage:
    base, name = host.snapshot.system, progress.name
    unit, choices = f"{name}.service", choice.choose(host, manager, name)
    needed = [chosen for chosen in choices if not all(map(base.version_of, chosen.packages))]
    planned = Stage(
        "runtime",
        f"The chosen runtime is {_named(choices)}, run by {unit}.",
        notices=tuple(notice for chosen in choices for notice in chosen.notices(base)),
    )
    if not needed:
        holds = pinning.hold(base, manager, [package for chosen in choices for package in chosen.held])
        last = progress.finish() if service.is_up(host.snapshot, unit) else Service(unit)
        return replace(planned, actions=(*holds, last))
    blockers = (
        *_conflicts(host, choices[0], progress),
        *(_unfit_config(host) if name == "containerd" else ()),
    )
    if blockers:
        return replace(planned, blockers=blockers)
    moves, repository = toolkit_sources.clashing_sources(host), sources.repository(host)
    setup = repositories.setup(host, manager, repository) if repository else ()
    blockers = tuple(_unavailable(host, manager, needed))
    # Old lists would hide the newest release, and the fix that it may have.
    needs_lists = blockers or netfilter.actions(host) or not all(chosen.is_asked for chosen in needed)
    if setup or (needs_lists and not repositories.are_lists_fresh(base)):
        return _before_the_lists(host, choices[0], (*moves, *(setup or [Refresh(manager)])))
    if blockers:
        return replace(planned, blockers=blockers, notices=())
    actions = (
        *moves,
        *progress.begin(),
        *(_config(host, choices[0]) if name == "containerd" else ()),
        *service.proxy(host.snapshot, host.settings, unit),
        *_installs(host, manager, needed),
        Service(unit),
    )
    return replace(planned, actions=actions)


def _before_the_lists(host: HostState, chosen: Choice, actions: tuple[Action, ...]) -> Stage:
    name, packages = chosen.engine, " and ".join(chosen.packages)
    if chosen.is_asked:
        what = f"installs and holds {_named([chosen])}"
    elif chosen.is_dockers:
        what = f"installs and holds the newest {packages} with no known vulnerability"
    else:
        what = f"installs the distribution's {packages}"
    later = f"After the package lists are refreshed, gpunode {what}, and starts {name}.service."
    if name == "containerd":
        later += f" It first writes {CONFIG}, which enables CRI and the systemd cgroup driver."
    notices = tuple(chosen.notices(host.snapshot.system)) if chosen.is_asked else ()
    return Stage("runtime", f"The chosen runtime is {name}.", actions, later, notices=notices)
