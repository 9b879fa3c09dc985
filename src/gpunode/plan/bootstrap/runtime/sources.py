"""Where containerd and Docker come from: Docker's repository, or else the distribution's own packages."""

from gpunode.model import distributions
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Base
from gpunode.plan.bootstrap.actions import Manager
from gpunode.plan.bootstrap.repositories import Repository

SITE = "https://download.docker.com/linux"
DEB_FINGERPRINT = "9DC858229FC7DD38854AE2D88D81803C0EBFCD88"
RPM_FINGERPRINT = "060A61C51B558A7F742B77AAC52FEB6B621E9F35"
# Docker's directory for each distribution that it builds for.
_DIRECTORIES = {
    **{id: id for id in ("debian", "ubuntu", "centos")},
    **dict.fromkeys(("rhel", "rocky", "almalinux", "ol"), "rhel"),
}
CONTAINERD_PACKAGE = "containerd.io"
OF_DOCKER = {"containerd": (CONTAINERD_PACKAGE,), "docker": ("docker-ce", "docker-ce-cli")}
# By distribution, or else by package manager. Where dnf knows no `docker`, it installs podman-docker for it.
_OWN_DOCKER = {"amzn": "docker", "apt": "docker.io", "dnf": "moby-engine", "zypper": "docker"}
_OWN_CLIENT = "docker-cli"  # From Debian 13 on, docker.io only recommends it.


def repository(host: HostState) -> Repository | None:
    """Return Docker's repository, or None on a distribution that it has no packages for."""
    settings, distribution = host.settings, distributions.of(host.snapshot.system)
    if distribution is None or distribution.id not in _DIRECTORIES:
        return None
    directory = f"{settings.runtime_repo or SITE}/{_DIRECTORIES[distribution.id]}"
    key, given = settings.runtime_repo_key or f"{directory}/gpg", settings.runtime_repo_fingerprint
    if distribution.manager == "apt":
        suite = f"{distribution.codename} stable"
        return Repository("runtime", directory, key, given or (DEB_FINGERPRINT,), suite)
    url = f"{directory}/{distribution.version}/$basearch/stable"
    return Repository("runtime", url, key, given or (RPM_FINGERPRINT,), signs_index=False)


def own_packages(base: Base, manager: Manager, engine: str) -> tuple[str, ...]:
    """Return the distribution's packages of an engine, the daemon's first."""
    if engine == "containerd":
        return (engine,)
    daemon = _OWN_DOCKER.get(base.distribution) or _OWN_DOCKER[manager]
    return (daemon, _OWN_CLIENT) if _OWN_CLIENT in base.offered else (daemon,)
