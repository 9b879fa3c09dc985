"""Plans the setup of a signed repository for apt, dnf or zypper, and when to read the lists again."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from gpunode.formats import templates
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.reads import Reads
from gpunode.model.snapshot.recognition import own_text
from gpunode.plan.bootstrap.actions import Action, Fetch, Manager, PutFile, Refresh, RunCommand

FRESH_SECONDS = 300
_SOURCES = {
    "apt": "/etc/apt/sources.list.d/{}.list",
    "dnf": "/etc/yum.repos.d/{}.repo",
    "zypper": "/etc/zypp/repos.d/{}.repo",
}
_APT_KEY, _RPM_KEY = "/etc/apt/keyrings/{}.asc", "/etc/pki/rpm-gpg/{}.asc"
_LOGINS = {"apt": "/etc/apt/auth.conf.d/{}.conf", "zypper": "/etc/zypp/credentials.d/{}"}
READS = Reads(
    paths=(
        ("base", "/"),
        *(("file", path.format("gpunode-*")) for path in (*_SOURCES.values(), _APT_KEY, _RPM_KEY)),
    )
)


@dataclass(frozen=True)
class Repository:
    name: str  # Its files are called gpunode-NAME.
    url: str
    key: str  # An armoured key: a URL, or a file on the controller.
    fingerprints: tuple[str, ...]
    suite: str = "/"  # For apt: `/` if it is flat, or else as in `bookworm stable`.
    signs_packages: bool = True  # These two are for rpm, where at least one must hold.
    signs_index: bool = True
    only: str = ""  # For dnf: the one package to take from it.

    @property
    def id(self) -> str:
        return f"gpunode-{self.name}"


def _text(snapshot: Snapshot, pattern: str, id: str) -> str | None:
    path = pattern.format(id)
    return snapshot.text(path) if path in snapshot.glob(pattern.format("gpunode-*")) else None


def _key(host: HostState, manager: Manager, repository: Repository, is_new: bool) -> list[Action]:
    """Fetch and trust the key. It precedes the source, so a resumed run that finds the source has both."""
    pattern = _APT_KEY if manager == "apt" else _RPM_KEY
    path = pattern.format(repository.id)
    if not is_new and _text(host.snapshot, pattern, repository.id) is not None:
        return []
    fetch = Fetch(repository.key, path, fingerprints=repository.fingerprints)
    trust = RunCommand(("rpm", "--import", path), "trust the repository's key")
    return [fetch] if manager == "apt" else [fetch, trust]


def _login(host: HostState, manager: Manager, repository: Repository) -> list[Action]:
    """Write the login file while the source is unread. It is never read back, lest it leave the host."""
    login = host.settings.login_for(repository.url)
    if not login or manager not in _LOGINS:
        return []
    if manager == "apt":
        place = urlsplit(repository.url)
        machine = f"{place.scheme}://{place.netloc}{place.path.partition('$(')[0]}"
        text = f"machine {machine} login {login.user} password {login.password}\n"
    else:
        text = f"username={login.user}\npassword={login.password}\n"
    return [PutFile(_LOGINS[manager].format(repository.id), text, mode=0o600, is_secret=True)]


def _public_lines(text: str | None) -> list[str]:
    """Return a source's lines without the credentials, which come back from the host masked."""
    return re.sub(r"(?m)(^password=|\?credentials=).*", r"\1", text or "").splitlines()


def setup(host: HostState, manager: Manager, repository: Repository) -> tuple[Action, ...]:
    """Return the actions that add a repository, ending in `Refresh`, or none once its list has been read."""
    snapshot, path = host.snapshot, _SOURCES[manager].format(repository.id)
    same = [source for source in snapshot.system.sources if source.is_at(repository.url)]
    is_read = any(source.is_read for source in same if manager == "apt" or source.path == path)
    if manager == "apt" and any(source.path != path for source in same):
        # A second entry with another key would make apt refuse both.
        return () if is_read else (Refresh(manager),)
    login = host.settings.login_for(repository.url)
    text = templates.render(
        "repository.list" if manager == "apt" else "repository.repo",
        host.settings.templates,
        repository=repository,
        manager=manager,
        key=(_APT_KEY if manager == "apt" else _RPM_KEY).format(repository.id),
        login=login,
    )
    before = _text(snapshot, _SOURCES[manager], repository.id)
    before = before and own_text(snapshot, path, re.sub(r"(?m)^password=.*", "", text))
    is_new, is_secret = _public_lines(before) != _public_lines(text), bool(login) and manager == "dnf"
    actions = _key(host, manager, repository, is_new)
    if not actions and is_read:
        return ()
    actions += _login(host, manager, repository)
    if is_new or is_secret:
        actions.append(PutFile(path, text, before, 0o600 if is_secret else 0o644, is_secret))
    return (*actions, Refresh(manager))


def doubled(base: Base, name: str) -> set[str]:
    """Return our list's path if someone has since added the same repository, as cuda-keyring does."""
    path = _SOURCES["apt"].format(f"gpunode-{name}")
    ours = [source.url for source in base.sources if source.path == path]
    return {path for url in ours for source in base.sources if source.path != path and source.is_at(url)}


def are_lists_fresh(base: Base) -> bool:
    """Return whether the package lists are recent enough to trust for what is and is not on offer."""
    return base.refreshed is not None and base.now - base.refreshed < FRESH_SECONDS
