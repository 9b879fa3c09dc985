"""Whether a host needs links to its GPUs in /dev/char.

Under the systemd cgroup driver, a container's devices are named to systemd by those links. systemd before
240 must find the link, and runc 1.1.3 to 1.1.6 leaves out a device that has none. Later releases read
the numbers from the name.
"""

import contextlib
from dataclasses import dataclass

from packaging.version import Version

from gpunode.errors import FileError
from gpunode.formats import toml
from gpunode.model.engine import Engine
from gpunode.model.engines import podman
from gpunode.model.engines.containerd import handlers as containerd_handlers
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.k3s.state import K3sState
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.reads import Reads

CRUN = "/usr/bin/crun"
READS = Reads(paths=(("program", CRUN),))
FIRST_SYSTEMD_WITHOUT = 240
FIRST_RUNC_WITH, FIRST_RUNC_WITHOUT = Version("1.1.3"), Version("1.1.7")


@dataclass(frozen=True)
class Need:
    """Why a host needs the links. Neither field is set on a host that does without them."""

    reason: str = ""
    unknown: str = ""  # Why it cannot be told.


def need(snapshot: Snapshot, engines: list[Engine]) -> Need:
    needs = [_of_engine(snapshot, engine) for engine in engines if snapshot.systemd]
    return max(needs, key=lambda found: (bool(found.reason), bool(found.unknown)), default=Need())


def _of_engine(snapshot: Snapshot, engine: Engine) -> Need:
    versions = snapshot.cgroup_versions
    if versions is None or versions.systemd is None:
        return Need(unknown="the snapshot lacks the versions of runc and systemd")
    is_old = versions.systemd < FIRST_SYSTEMD_WITHOUT  # Then runc's version does not matter.
    if isinstance(engine, podman.Podman):
        try:
            uses_systemd = _podman_setting(snapshot, "cgroup_manager") != "cgroupfs"
            default = CRUN if snapshot.program(CRUN).executable else "runc"
            uses_runc = (_podman_setting(snapshot, "runtime") or default).endswith("runc")
        except FileError as problem:
            return Need(unknown=str(problem))
        programs = versions.runc.get("", {}) if uses_runc else {}
    elif engine.live:
        uses_systemd = any(handler.systemd_cgroup for handler in engine.live.handlers.values())
        programs = versions.runc.get(engine.address, {})
    elif (is_old or versions.runc.get(engine.address)) and (then := _will_use_systemd(engine)) is not None:
        programs = versions.runc.get(engine.address, {})
        uses_systemd = then  # So the run that brings the engine back also makes the links.
    else:
        return Need(
            unknown=f"{engine.title} does not answer, so its cgroup driver and runc version are unknown"
        )
    if not uses_systemd:
        return Need()
    driver = f"{engine.title} uses the systemd cgroup driver"
    if is_old:
        return Need(f"{driver}, and systemd {versions.systemd} finds devices only through these links")
    for version in programs.values():
        if version and FIRST_RUNC_WITH <= Version(version) < FIRST_RUNC_WITHOUT:
            return Need(f"{driver}, and runc {version} registers a device with systemd only if it has a link")
    unread = [path for path, version in programs.items() if not version]
    return Need(unknown=f"{unread[0]} does not report its version") if unread else Need()


def _will_use_systemd(engine: Engine) -> bool | None:
    """Return whether the engine's next start uses the systemd driver, or None if its files do not tell."""
    if isinstance(engine, K3sState):
        return True  # Its own choice under systemd.
    with contextlib.suppress(FileError):
        if isinstance(engine, Containerd | Embedded):
            config = (engine.containerd if isinstance(engine, Embedded) else engine).config
            runtimes = containerd_handlers.runtimes_of(config).values()
            return any(containerd_handlers.systemd_cgroup(config, runtime) for runtime in runtimes)
    return None


def _podman_setting(snapshot: Snapshot, key: str) -> str:
    paths = [path for pattern in podman.CONFIGS for path in snapshot.glob(pattern)]
    values = (toml.lookup(snapshot.parsed(path, toml.parse), ("engine", key)) for path in reversed(paths))
    return str(next(filter(None, values), ""))
