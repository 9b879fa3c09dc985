"""The hosts' histories as text: each run once, oldest first, with the hosts that it changed."""

import shlex
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from gpunode.model.snapshot.journal import RevertState, RunKind, RunOutcome
from gpunode.report.history import ListedRun
from gpunode.report.model import HostReport
from gpunode.report.render.text import Line
from gpunode.report.style import Style
from gpunode.report.wording import MOST_NAMED, counted, host_names, some_of

T = TypeVar("T")

MOST_NAMES = 8
UNKNOWN = "unknown"
KINDS: dict[RunKind, str] = {
    "bootstrap": "bootstrap",
    "packages": "package fix",
    "apply": "apply",
    "revert": "revert",
}
OUTCOMES: dict[RunOutcome, tuple[str, str | None]] = {
    "running": ("still running", "yellow"),
    "unfinished": ("failed or stopped early", "red"),
    "interrupted": ("interrupted", "red"),
    "partly-rolled-back": ("partly done, and the rest rolled back", "yellow"),
    "rolled-back": ("rolled back", "yellow"),
    "finished-later": ("interrupted, and finished later", None),
    "done": ("done", None),
}
STANDINGS: dict[RevertState, str] = {
    "after-interrupted-run": "Can be reverted once run {} is finished or undone.",
    "after-later-runs": "Can be reverted after reverting {}.",
    "with-later-run": "Can be reverted only as part of {}.",
    "merged": "Can be reverted only with --all.",
    "possible": "Can be reverted.",
    "forgotten": "Cannot be reverted: the journal no longer holds its backups.",
    "reverted": "Reverted by {}.",
    "packages": "Cannot be reverted.",
    "is-revert": "",
    "nothing-left": "Nothing is left to revert.",
}


def lines(reports: Sequence[HostReport], runs: Sequence[ListedRun], style: Style) -> Iterator[Line]:
    """Yield the text. `runs` are in order."""
    by_id = _grouped(runs, lambda run: run.id)
    failed = [report for report in reports if report.status == "failed"]
    found = counted(len(by_id), "run") + (", oldest first" if len(by_id) > 1 else "")
    gap = f" {counted(len(failed), 'host')} could not be read in full." if failed else ""
    yield f"{counted(len(reports), 'host')}: {found}.{gap}", "red" if failed else "green"
    for same_run in by_id:
        yield from (("", None), (_one_line(_heading(same_run)), "bold"))
        for alike in _grouped(same_run, lambda run: tuple(_details(run, None))):
            for group in _grouped(alike, _verdict):
                verdict, colour = _verdict(group[0])
                yield _one_line(f"  {_hosts([run.host for run in group], style)}: {verdict}"), colour
            details = _details(alike[0], None if style.verbose else MOST_NAMES)
            yield from ((_one_line(f"    {line}"), None) for line in details)
    for same_cause in _grouped(failed, lambda report: report.message):
        yield from (("", None), (_hosts([report.name for report in same_cause], style), "bold"))
        yield f"  failed: {same_cause[0].message}", "red"
    changed = {run.host for run in runs}
    closing = []
    if idle := [
        report.name for report in reports if report.status != "failed" and report.name not in changed
    ]:
        closing.append(f"No run is on record for {_hosts(idle, style)}.")
    if possible := [run.id for run in runs if run.revert == "possible"]:
        command = f"`gpunode revert --run {shlex.quote(possible[-1])}`"
        closing.append(style.completed(f"{command} undoes the latest run that can be reverted."))
    if closing:
        yield from (("", None), (" ".join(closing), None))


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _one_line(text: str) -> str:
    """Spell out the line feeds, which the terminal's own escaping leaves."""
    return text.replace("\n", "\\n")


def _hosts(names: Sequence[str], style: Style) -> str:
    listed = host_names(names, style.verbose)
    return (
        listed if style.verbose or len(names) <= MOST_NAMED else f"{listed} ({counted(len(names), 'host')})"
    )


def _heading(runs: Sequence[ListedRun]) -> str:
    run, by = runs[0], UNKNOWN
    if who := run.who:
        logins = sorted({other.who.login for other in runs if other.who and other.who.login})
        by = f"{who.user}@{who.controller}" + (f" for {who.actor}" if who.actor else "")
        by += f" as {some_of(logins, MOST_NAMES)}" if logins else ""
    kind = next(words for kind, words in KINDS.items() if any(other.kind == kind for other in runs))
    when = f"{run.time[:10]} {run.time[11:16]} UTC"
    return f"{run.id}  {when}  {kind} by {by}, version {run.version or UNKNOWN}"


def _verdict(run: ListedRun) -> Line:
    outcome, colour = OUTCOMES[run.outcome]
    if run.closed_by and run.outcome == "rolled-back":
        outcome = f"interrupted, and rolled back by {run.closed_by}"
    elif run.closed_by and run.closed_by not in run.related:
        outcome += (
            f" by {run.closed_by}" if run.outcome == "finished-later" else f"; {run.closed_by} took over"
        )
    standing = "" if run.outcome == "running" else STANDINGS[run.revert].format(", ".join(run.related))
    if run.kind in ("bootstrap", "packages") and run.revert in ("possible", "reverted"):
        standing += " A revert does not remove the packages."
    return f"{outcome}. {standing}".rstrip(), colour


def _details(run: ListedRun, most: int | None) -> Iterator[str]:
    devices = run.devices if most is None or len(run.devices) < 3 else [f"{len(run.devices)} nodes and links"]
    rules = [UNKNOWN] if run.rules is None else run.rules
    lists = {"undoes": run.undoes, "rules": rules, "files": run.files, "restarts": run.restarts}
    for label, names in {**lists, "devices": devices}.items():
        if names:
            yield f"{label}: {some_of(names, most)}"
    if run.other:  # Each may be a list itself.
        yield f"also: {'; '.join(run.other)}"
