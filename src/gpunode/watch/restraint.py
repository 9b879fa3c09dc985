"""The faults that a watch leaves to a person, going by the host's history, which outlives its pod."""

import time
from collections.abc import Collection

from gpunode.fleet.session import Session
from gpunode.model.host_state import HostState
from gpunode.model.settings import Settings
from gpunode.model.snapshot.journal import HistoryEntry
from gpunode.model.snapshot.model import Snapshot
from gpunode.plan.plan import Plan
from gpunode.rules.diagnose import diagnose

ACTOR = "gpunode watch"  # Marks its runs in the history.
QUIET_SECONDS = 3600
MOST_REPAIRS, WITHIN_DAYS = 3, 30


def reasons_to_leave(session: Session, plan: Plan, rules: Collection[str]) -> dict[str, str]:
    """Return why each of these rules must not be repaired now, for those that must not."""
    entries = [entry for history in session.reader.histories() for entry in history.entries]
    entries.sort(key=lambda entry: entry.started)
    others = [entry for entry in entries if entry.actor != ACTOR]
    if others and time.time() - others[-1].started < QUIET_SECONDS:
        quiet = f"Someone else made the run {others[-1].id}, so the watch repairs nothing for an hour."
        return dict.fromkeys(rules, quiet)
    reasons = {rule: reason for rule in rules if (reason := _by_history(rule, entries))}
    if others and others[-1] is entries[-1] and others[-1].kind == "apply":
        run = others[-1].id
        for rule in set(rules) & _against_last_run(session, plan):
            reasons[rule] = (
                f"The repair of {rule} would undo the run {run}, which had other settings. "
                "Give the watch the same settings as that run."
            )
    return reasons


def _by_history(rule: str, entries: list[HistoryEntry]) -> str | None:
    fixes = [entry for entry in entries if entry.kind != "revert" and rule in entry.rules]
    if fixes and fixes[-1].revert == "reverted":
        return (
            f"Someone has reverted the run {fixes[-1].id}, which fixed {rule}, so the watch leaves it. "
            "To make the fix again, run `gpunode apply`."
        )
    since = time.time() - WITHIN_DAYS * 24 * 3600
    if len({entry.id for entry in fixes if entry.actor == ACTOR and entry.started > since}) >= MOST_REPAIRS:
        return (
            f"The watch has tried to repair {rule} {MOST_REPAIRS} times in {WITHIN_DAYS} days, and the fault "
            "is back. Find what causes it, and then run `gpunode apply`."
        )
    return None


def _against_last_run(session: Session, plan: Plan) -> set[str]:
    """Return the rules that fire only by the watch's settings, on a file that is as the last run left it."""

    def evaluate(snapshot: Snapshot) -> set[str]:
        files = snapshot.undo.files if snapshot.undo else []
        as_left = {file.path for file in files if file.differs and not file.conflict}
        rules = {rule for path in as_left & plan.files.keys() for rule in plan.reasons.get(path, ())}
        return rules - {finding.rule for finding in diagnose(HostState(snapshot, Settings())).findings}

    return session.reader.evaluate(session.reader.ask(revert="last"), evaluate, False, "last")
