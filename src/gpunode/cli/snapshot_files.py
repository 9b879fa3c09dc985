"""The saving of snapshots in one directory, whatever the hosts are called and whatever it holds."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

from gpunode.cli.atomic import replace_file
from gpunode.model.snapshot.export import shareable
from gpunode.model.snapshot.model import Snapshot
from gpunode.report import build
from gpunode.report.model import HostReport
from gpunode.transport.documents import decode

MAX_STEM = 100  # File systems allow 255 bytes, and some encrypted ones 143.


class SnapshotFiles:
    def __init__(self, directory: Path, hosts: Sequence[str] = ()) -> None:
        self.directory = directory
        self._taken: set[str] = set()
        self._stems = {host: self._stem(host) for host in hosts}  # Independent of who answers first.

    def save(self, host: str, snapshot: Snapshot) -> HostReport:
        """Save a host's snapshot, and return its report. A failure affects only that host."""
        path = self.directory / f"{self._stems.get(host) or self._stem(host)}.json"
        content = json.dumps(shareable(snapshot), indent=1).encode() + b"\n"
        try:
            decode(content)
            self.directory.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)
        except ValueError as error:
            return build.failed(
                host, f"The snapshot was not saved, because gpunode could not read it back: {error}"
            )
        except OSError as error:
            return build.failed(host, f"{path} cannot be written: {error.strerror}")
        return HostReport(name=host, status="saved", message=str(path))

    def _stem(self, host: str) -> str:
        """Return a free file name. An altered name gets a hash, so no later run gives it to another host."""
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", host).strip("_.-")[:MAX_STEM] or "host"
        if stem != host.removeprefix("@"):
            stem += _suffix(host)
        while stem.lower() in self._taken:  # macOS and Windows take `A` and `a` for one file.
            stem += _suffix(host)
        self._taken.add(stem.lower())
        return stem


def _suffix(host: str) -> str:
    return "-" + hashlib.sha256(host.encode("utf-8", "surrogatepass")).hexdigest()[:8]
