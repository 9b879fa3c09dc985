"""What a host tells of its journal: an unfinished run, what a revert would undo, and the history."""

# ruff: noqa: RUF012  # pydantic copies each default.

from datetime import datetime, timezone
from typing import Literal

from pydantic import Field

from gpunode.formats import run_id
from gpunode.model.snapshot.record import Record
from gpunode.onhost.journal.history import id_of

LAST_SECOND = 253_402_300_799  # Of the year 9999.

# Where the parts of one run differ, the earliest word of each list counts.
RunKind = Literal["bootstrap", "packages", "apply", "revert"]
RunOutcome = Literal[
    "running", "unfinished", "interrupted", "partly-rolled-back", "rolled-back", "finished-later", "done"
]
RevertState = Literal[
    "after-interrupted-run",
    "after-later-runs",
    "with-later-run",
    "merged",
    "possible",
    "forgotten",
    "reverted",
    "packages",
    "is-revert",
    "nothing-left",
]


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
        name = id_of({"batch": self.batch, "started": self.started})
        return f"run {name} of {datetime.fromtimestamp(self.started, timezone.utc):%Y-%m-%d %H:%M} UTC"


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
    later: list[tuple[str, list[str]]] = []  # Those of them that came afterwards, each with its files.
    clock: float = 0  # The host's time.

    @property
    def last_apply(self) -> JournalRun:
        """The last apply among the runs. An interrupted revert stands for the run that it was undoing."""
        return [self.runs[0], *(run for run in self.runs if not run.is_revert)][-1]


class HistoryEntry(Record):
    """One transaction, or the stages of one install. Without a `version`, an earlier release made it."""

    id: str
    started: float = Field(ge=0, le=LAST_SECOND)
    kind: RunKind
    outcome: RunOutcome
    user: str = ""
    controller: str = ""
    actor: str = ""
    login: str = ""
    version: str = ""
    rules: list[str] = []
    files: list[str]
    restarts: list[str]
    devices: list[str]
    other: list[str]
    undoes: list[str]
    closed_by: str = ""  # The run that finished or undid it after an interruption.
    revert: RevertState
    related: list[str] = []  # The runs that `revert` speaks of.


class History(Record):
    node: str  # The name of a kind node. It is empty for the host.
    entries: list[HistoryEntry]
    damage: list[str]  # A sentence for each part that cannot be read.
