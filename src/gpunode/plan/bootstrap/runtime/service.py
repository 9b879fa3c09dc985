"""Helpers that every engine's install shares: its progress marker, its proxy, and whether it is up."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from gpunode.formats import templates
from gpunode.model.engine import SYSTEM_DIRECTORIES
from gpunode.model.settings import Installable, Settings
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.reads import Path
from gpunode.model.snapshot.recognition import own_text
from gpunode.plan.bootstrap.actions import Action, PutFile

_MARK = "/etc/gpunode/bootstrap-{}"
_FINISHED = "finished"
PROXY_FILE = "/etc/gpunode/proxy.env"
MARKS: tuple[Path, ...] = tuple(("file", _MARK.format(name)) for name in get_args(Installable))


@dataclass(frozen=True)
class Progress:
    """A marker file that tells an interrupted install of ours from an engine that was already there."""

    snapshot: Snapshot
    name: str

    @property
    def step(self) -> str:
        return (self.snapshot.text(_MARK.format(self.name)) or "").strip()

    @property
    def is_unfinished(self) -> bool:
        return self.step not in ("", _FINISHED)

    def mark(self, step: str) -> PutFile:
        path = _MARK.format(self.name)
        return PutFile(path, f"{step}\n", self.snapshot.text(path))

    def begin(self) -> list[Action]:
        return [] if self.is_unfinished else [self.mark("begun")]

    def finish(self) -> PutFile:
        return self.mark(_FINISHED)


def program_paths(*names: str) -> tuple[Path, ...]:
    return tuple(("program", f"{directory}/{name}") for name in names for directory in SYSTEM_DIRECTORIES)


def first_program(snapshot: Snapshot, name: str) -> str | None:
    return next((path for _, path in program_paths(name) if snapshot.program(path).executable), None)


def is_up(snapshot: Snapshot, unit: str) -> bool:
    found = snapshot.units.get(unit)
    return found is not None and found.active == "active" and found.enabled


def put(snapshot: Snapshot, path: str, text: str) -> list[Action]:
    before = own_text(snapshot, path, text)
    return [] if before == text else [PutFile(path, text, before)]


def proxy_drop_in(unit: str) -> str:
    return f"/etc/systemd/system/{unit}.d/gpunode-proxy.conf"


def proxy(snapshot: Snapshot, settings: Settings, unit: str, direct: Iterable[str] = ()) -> list[Action]:
    """Set the proxy for pulling images, in a file, since `systemctl show` tells anyone `Environment=`."""
    if settings.proxy is None:
        return []
    hosts = ",".join(dict.fromkeys(["localhost", "127.0.0.0/8", *direct, *settings.no_proxy]))
    address = settings.proxy.with_login()
    variables = f"HTTP_PROXY={address}\nHTTPS_PROXY={address}\nNO_PROXY={hosts}\n"
    drop_in = templates.render("runtime-proxy.conf", settings.templates, path=PROXY_FILE)
    return [
        PutFile(PROXY_FILE, variables, mode=0o600, is_secret=True),
        *put(snapshot, proxy_drop_in(unit), drop_in),
    ]
