"""The journal's part of a snapshot: an unfinished run, and what a revert would undo."""

# ruff: noqa: RUF012  # pydantic copies each default.

from datetime import datetime, timezone

from pydantic import Field

from gpunode.formats import run_id
from gpunode.model.snapshot.record import Record

LAST_SECOND = 253_402_300_799  # Of the year 9999.


class JournalRun(Record):
    number: int
    started: float = Field(ge=0, le=LAST_SECOND)
    # The run's id. In older journals it is empty, or shared only by one host and its kind nodes.
    batch: str = ""
    is_revert: bool = False
    merged: int = 1  # How many runs this record stands for.

    def __str__(self) -> str:
        if run_id.time_of(self.batch):
            return f"run {self.batch}"
        return f"run {self.number} of {datetime.fromtimestamp(self.started, timezone.utc):%Y-%m-%d %H:%M} UTC"


class UnfinishedRun(JournalRun):
    files: list[str]
    restarts: dict[str, str]  # Each unit's invocation before the run.
    stopped: tuple[str, ...] = ()  # The services that require one of those, ran then, and are down now.


class Journal(Record):
    revision: int = 0
    had_gpus: bool = False
    owed_reload: str = ""  # The boot in which it was put off.
    rolled_back: str = ""  # The id of the last run, if it was an apply that was rolled back.
    at_work: bool = False
    unfinished: UnfinishedRun | None = None


class UndoFile(Record):
    path: str
    differs: bool
    conflict: str | None = None
    now: str | None = None  # Masked, one character for each byte; None where there is no file.
    then: str | None = None
    then_link: str | None = None


class Undo(Record):
    runs: list[JournalRun] = Field(min_length=1)
    files: list[UndoFile]
    devices: dict[str, str | None]  # The link that each was, or None if it was absent.
    restarts: dict[str, str]
    stops: list[str]
    starts: list[str] = []
    settings: dict[str, tuple[str, str]] = {}  # The value of each now, and the one before.
    unloads: list[str] = []
    kept: list[str] = []  # A sentence for each setting or module that is not put back.
    earlier: list[str] = []  # The ids of the runs that stay.
    clock: float = 0  # The host's time.

    @property
    def last_apply(self) -> JournalRun:
        """The last apply among the runs. An interrupted revert stands for the run that it was undoing."""
        return [self.runs[0], *(run for run in self.runs if not run.is_revert)][-1]
