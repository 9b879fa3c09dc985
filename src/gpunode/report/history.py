"""A host's history as a report lists it: one item for each run, however many transactions that was."""

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import get_args

from pydantic import Field

from gpunode.formats import run_id
from gpunode.model.snapshot.journal import History, HistoryEntry, RevertState, RunKind, RunOutcome
from gpunode.plan.revert import named_run
from gpunode.report.model import BaseModel, HostReport

MOST_DAMAGE = 3


class Who(BaseModel):
    user: str = Field(description="On the controller.")
    controller: str = Field(description="The controller's host name.")
    actor: str | None = Field(description="Who started the CI job.")
    login: str | None = Field(description="The user on the host, before sudo.")


class ListedRun(BaseModel):
    """One run on one host. `who`, `version` and `rules` are null where an earlier release made it."""

    host: str
    id: str
    time: str = Field(description="When it began, in UTC, as in ISO 8601.")
    kind: RunKind
    who: Who | None
    version: str | None
    rules: list[str] | None
    files: list[str]
    restarts: list[str]
    devices: list[str]
    other: list[str] = Field(description="Every other change, in words.")
    outcome: RunOutcome
    closed_by: str | None = Field(description="The run that finished or undid it after an interruption.")
    undoes: list[str] = Field(description="The runs that a revert undoes.")
    revert: RevertState = Field(description="Whether it can be reverted, as far as the journal tells.")
    related: list[str] = Field(description="The runs that `revert` speaks of, such as those to revert first.")


def listed(host: str, histories: Sequence[History]) -> tuple[HostReport, list[ListedRun]]:
    """Return a host's report and its runs, from its own history and those of its kind nodes."""
    parts: dict[str, list[tuple[str, HistoryEntry]]] = {}
    damage = []
    for history in histories:
        for entry in history.entries:
            parts.setdefault(entry.id, []).append((history.node and f"{history.node}:", entry))
        damage += [
            f"In kind node {history.node}: {text}" if history.node else text for text in history.damage
        ]
    if len(damage) > MOST_DAMAGE:
        damage[MOST_DAMAGE:] = [f"{len(damage) - MOST_DAMAGE} more cannot be read."]
    report = HostReport(name=host, status="failed" if damage else "listed", message="\n".join(damage) or None)
    return report, [_run(host, found) for found in parts.values()]


def _run(host: str, parts: list[tuple[str, HistoryEntry]]) -> ListedRun:
    entries = [entry for _, entry in parts]
    began = run_id.time_of(entries[0].id) or min(entry.started for entry in entries)
    known = next((entry for entry in entries if entry.version), None)
    standing = named_run.standing(entries)

    def names(field: str) -> list[str]:
        return list(dict.fromkeys(label + name for label, entry in parts for name in getattr(entry, field)))

    return ListedRun(
        host=host,
        id=entries[0].id,
        time=f"{datetime.fromtimestamp(began, timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
        kind=min((entry.kind for entry in entries), key=get_args(RunKind).index),
        who=_who(known) if known else None,
        version=known.version if known else None,
        rules=sorted({rule for entry in entries for rule in entry.rules}) if known else None,
        files=names("files"),
        restarts=names("restarts"),
        devices=names("devices"),
        other=names("other"),
        outcome=_outcome({entry.outcome for entry in entries}),
        closed_by=next((entry.closed_by for entry in entries if entry.closed_by), None),
        undoes=list(dict.fromkeys(run for entry in entries for run in entry.undoes)),
        revert=standing.state,
        related=list(standing.related),
    )


def _who(entry: HistoryEntry) -> Who:
    actor, login = entry.actor or None, entry.login or None
    return Who(user=entry.user, controller=entry.controller, actor=actor, login=login)


def _outcome(outcomes: set[RunOutcome]) -> RunOutcome:
    worst = min(outcomes, key=get_args(RunOutcome).index)
    return "partly-rolled-back" if worst == "rolled-back" and len(outcomes) > 1 else worst
