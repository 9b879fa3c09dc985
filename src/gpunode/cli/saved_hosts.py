"""Hosts that are known only from saved snapshots."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpunode.errors import GpunodeError, HostError
from gpunode.fleet.session import Session
from gpunode.formats.terminal import printable
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import load_snapshot
from gpunode.transport.offline import SavedTransport, read_snapshot_file


def saved_sessions(given: Sequence[Path], settings: Settings) -> dict[str, Session | HostError]:
    """In a fleet, a bad file is the failure of one host. Alone, it is the run's."""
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
    sessions: dict[str, Session | HostError] = {}
    for name, file, content in read:
        is_shared = uses[printable(name)] > 1
        while is_shared or name in sessions:
            name, is_shared = f"{name} ({file})", False
        sessions[name] = (
            content if isinstance(content, HostError) else Session(name, SavedTransport(content), settings)
        )
    return sessions


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(one for one in path.iterdir() if one.suffix == ".json" and not one.name.startswith("."))
    if not files:
        raise GpunodeError(f"{path} holds no snapshot: there is no *.json in it")
    return files
