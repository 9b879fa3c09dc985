"""Whether an engine that `gpu_runtimes` names is in a tree of files at all."""

from collections.abc import Sequence

from gpunode.model.engine import Engine
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.reads import Reads

_IN_EVERY_SYSTEM = "/usr/bin/env"
_PROGRAMS = {
    engine: [
        f"{directory}/{'dockerd' if engine == 'docker' else engine}"
        for directory in ("/usr/bin", "/usr/local/bin")
    ]
    for engine in ("containerd", "docker", "crio", "podman", "k3s", "rke2", "k0s")
}
READS = Reads(
    paths=tuple(("stamp", path) for paths in ([_IN_EVERY_SYSTEM], *_PROGRAMS.values()) for path in paths)
)


def is_missing_from_tree(kind: type[Engine], snapshot: Snapshot, kinds: Sequence[type[Engine]]) -> bool:
    """Return whether the tree lacks the engine. Not so if it may hold only configuration."""
    # That is a tree with no programs and no engine. There the name in `gpu_runtimes` is trusted.

    def has(*paths: str) -> bool:
        return any(snapshot.change_times.get(path) is not None for path in paths)

    if snapshot.live or has(*_PROGRAMS.get(kind.name, [])) or kind.find(snapshot, Settings()):
        return False
    return has(_IN_EVERY_SYSTEM) or any(engine.find(snapshot, Settings()) for engine in kinds)
