"""What a host found out about a planned restart."""

# ruff: noqa: RUF012  # pydantic copies each default.

from typing import Any

from gpunode.model.snapshot.record import Record


class Rehearsal(Record):
    error: str | None = None  # Why no copy of the engine could be started.
    failure: str = ""  # Why the copy did not come up as planned.
    left_out: list[str] = []  # The snapshotters that the copy had to do without.
    settings: list[str] = []  # The keys that others have changed since the running daemon started.
    unlike_copy: list[str] = []  # Keys that differ in the copy, and count only if an input has changed.
    settled: list[str] = []  # The inputs whose changes would all show in `settings`.
    differing: dict[str, list[str]] = {}  # By file, the keys that differ if that file has changed.
    unconfirmed: dict[str, list[str]] = {}  # By file, its keys that the running daemon does not show.
    missing: list[str] = []  # Files that the settings name, and without which the engine does not start.
    also_read: list[str] = []  # Files that the settings name, and that changed after the daemon read them.
    modified: dict[str, float] = {}  # Each input's mtime, which a chmod does not change.
    replaced: dict[str, float | None] = {}  # When an input was deleted, or its path came to lead elsewhere.


class NotRehearsedError(Exception):
    """A signal that the plan has restarts, so the host must be read again with this request."""

    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__("the snapshot has no rehearsal of the planned restarts")
        self.request = request
