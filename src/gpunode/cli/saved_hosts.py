"""Hosts that are known only from saved snapshots."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gpunode.errors import GpunodeError, HostError
from gpunode.fleet.runner import Target
from gpunode.fleet.session import Session
from gpunode.formats.terminal import printable
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import load_snapshot
from gpunode.transport.offline import SavedTransport, read_snapshot_file


def saved_targets(given: Sequence[Path], settings_of: Callable[[str], Settings]) -> dict[str, Target]:
    """Return a target for each snapshot. Among several, a bad file fails one host; alone, the run."""
    files = {os.path.realpath(file): file for path in given for file in _files(path)}
    read: list[tuple[str, Path, dict[str, Any] | HostError]] = []
    for file in files.values():
        try:
            document = read_snapshot_file(file)
            read.append((load_snapshot(document).host or file.stem, file, document))
        except HostError as error:
            if list(given) == [file]:
                raise
            read.append((str(file), file, error))
    # Hosts that took their own snapshots are all called @local.
    uses = Counter(printable(name) for name, _, _ in read)
    targets: dict[str, Target] = {}
    for name, file, content in read:
        is_shared = uses[printable(name)] > 1
        while is_shared or name in targets:
            name, is_shared = f"{name} ({file})", False
        if isinstance(content, HostError):
            targets[name] = Target(content)
        else:
            targets[name] = Target(Session(name, SavedTransport(content), settings_of(name)))
    return targets


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(
        file for file in path.iterdir() if file.suffix == ".json" and not file.name.startswith(".")
    )
    if not files:
        raise GpunodeError(f"{path} holds no snapshot: there is no *.json in it")
    return files
