"""The toolkit's repository, and the source lists that older guides have left in its way."""

import posixpath
import re

from gpunode.model.distributions import ARCHITECTURES
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Source
from gpunode.onhost.system.packages import ANY_SOURCE
from gpunode.plan.bootstrap.actions import Manager, MoveAside
from gpunode.plan.bootstrap.repositories import Repository, doubled
from gpunode.rules.toolkit.packages import APT_LIST, SITE

NAME = "toolkit"
FINGERPRINT = "C95B321B61E88C1809C4F759DDCAE044F796ECB0"
# Their entries name no key, or another, for the same address.
_OLD_LISTS = ("nvidia-docker.list", "libnvidia-container.list", "nvidia-container-runtime.list")
_MAIN_LIST = "/etc/apt/sources.list"


def _site(host: HostState) -> str:
    return host.settings.toolkit_repo or SITE


def is_ours(source: Source) -> bool:
    return posixpath.basename(source.path).startswith(f"gpunode-{NAME}.")


def _is_nvidias(host: HostState, source: Source) -> bool:
    return bool(re.search(ANY_SOURCE, source.url)) or f"{_site(host).partition(':')[2]}/stable/" in source.url


def _is_retired(source: Source) -> bool:
    return not re.search(r"/(stable|experimental)/(deb|rpm)/", source.url)


def _has_only_nvidias(host: HostState, path: str) -> bool:
    sources = (source for source in host.snapshot.system.sources if source.path == path)
    return path != _MAIN_LIST and all(_is_nvidias(host, source) for source in sources)


def _entries_for_apt(host: HostState, site: str) -> list[Source]:
    """Return the entries that apt takes for the toolkit's repository, with the entry to keep first."""
    base = host.snapshot.system
    known = ARCHITECTURES.get(base.architecture)
    urls = [f"{site}/stable/deb/{directory}" for directory in ("$(ARCH)", known.deb if known else "")]

    def sort_key(source: Source) -> tuple[bool, bool, bool, str]:
        return _has_only_nvidias(host, source.path), not is_ours(source), source.path != APT_LIST, source.path

    return sorted((source for source in base.sources if any(map(source.is_at, urls))), key=sort_key)


def clashing_sources(host: HostState) -> tuple[MoveAside, ...]:
    """Move clashing lists aside, before any refresh. A file with someone else's repository is never moved."""
    theirs = [source for source in host.snapshot.system.sources if _is_nvidias(host, source)]
    paths = {source.path for source in theirs if _is_retired(source)}
    paths |= {source.path for source in theirs if posixpath.basename(source.path) in _OLD_LISTS}
    for site in {SITE, _site(host)}:
        listed = [source.path for source in _entries_for_apt(host, site)]
        remaining = [path for path in listed if path == APT_LIST or path not in paths]
        paths = (paths | set(remaining)) - set(remaining[:1])
    paths = {path for path in paths if _has_only_nvidias(host, path)}
    paths |= doubled(host.snapshot.system, "driver") | doubled(host.snapshot.system, "runtime")
    return tuple(MoveAside(path, f"{path}.gpunode.disabled") for path in sorted(paths))


def repository(host: HostState, manager: Manager) -> Repository:
    """Return the toolkit's repository. NVIDIA signs the index, which holds each package's checksum."""
    settings, site = host.settings, _site(host)
    url = f"{site}/stable/rpm/$basearch"
    if manager == "apt":
        # Spelled as the host has it, so that no second entry is made.
        url = next((source.url for source in _entries_for_apt(host, site)), f"{site}/stable/deb/$(ARCH)")
    key = settings.toolkit_repo_key or f"{site}/gpgkey"
    fingerprints = settings.toolkit_repo_fingerprint or (FINGERPRINT,)
    return Repository(NAME, url, key, fingerprints, signs_packages=False)
