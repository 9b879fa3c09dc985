"""The actions that a stage can ask for. Each is safe to repeat, and is planned only where it is needed."""

from dataclasses import dataclass, field
from typing import Literal

from gpunode.model.distributions import Manager as Manager


@dataclass(frozen=True)
class PutFile:
    path: str
    text: str = field(repr=False)
    before: str | None = field(default=None, repr=False)  # For the diff; None if it is absent.
    mode: int = 0o644
    is_secret: bool = False  # Then its text is never shown, and is in no command line.


@dataclass(frozen=True)
class MoveAside:
    path: str
    to: str


@dataclass(frozen=True)
class Fetch:
    """A download or upload of a file, which reaches `path` only once it is whole and checked."""

    source: str  # A URL that the host downloads, or a file on the controller.
    path: str
    mode: int = 0o644
    sha256: str = ""
    checksums: str = ""  # In place of `sha256`: a file as sha256sum writes it, given like `source`.
    fingerprints: tuple[str, ...] = ()  # For an OpenPGP key: it holds no key but these.


@dataclass(frozen=True)
class Refresh:
    """A fresh read of the repositories' package lists."""

    manager: Manager


@dataclass(frozen=True)
class Install:
    """An install of packages, in one transaction of the package manager."""

    manager: Manager
    versions: tuple[tuple[str, str], ...]  # Names, each with a version or "" for the repository's choice.
    replaces: tuple[str, ...] = ()  # Installed packages that must go for it.
    changes_held: tuple[str, ...] = ()  # Held packages that it may move or remove. They end up unheld.
    excludes: tuple[str, ...] = ()  # For dnf: patterns of packages that it may not bring in.


@dataclass(frozen=True)
class Hold:
    manager: Manager
    names: tuple[str, ...]


@dataclass(frozen=True)
class RunCommand:
    """A command, run without a shell, for work that has no other action, such as building an initramfs."""

    argv: tuple[str, ...]
    purpose: str


@dataclass(frozen=True)
class Service:
    """A unit to enable, and to start or restart unless it is for the next boot."""

    unit: str
    state: Literal["running", "restarted", "at-boot"] = "running"


@dataclass(frozen=True)
class Reboot:
    reason: str


Action = PutFile | MoveAside | Fetch | Refresh | Install | Hold | RunCommand | Service | Reboot
