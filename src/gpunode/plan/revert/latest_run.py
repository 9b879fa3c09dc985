"""Finds the latest run among several hosts, which is the only one that a plain revert undoes."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpunode.errors import HostError
from gpunode.formats import run_id
from gpunode.model.snapshot.model import Snapshot

BY_HAND = "Choose the hosts with --limit, or set gpu_revert=each to undo each host's own last run."


@dataclass(frozen=True)
class LastRun:
    """The last run in the journal of one host or kind node."""

    key: str
    name: str
    began: float | None  # By the controller's clock. None if the host's clock has since been set back.
    comes_after: tuple[str, ...]  # The keys of the earlier runs in that journal.
    was_rolled_back: bool = False


@dataclass(frozen=True)
class Choice:
    """The run to revert, or why none can be chosen."""

    run: LastRun | None = None
    refusal: str = ""


def key_of(snapshot: Snapshot, host: str) -> str | None:
    """Return what the journals that one run wrote to have in common. Without an id, that is one host's."""
    return (snapshot.undo.last_apply.batch or host) if snapshot.undo else None


def last_runs(snapshot: Snapshot, asked: float, answered: float) -> list[LastRun]:
    """List the last runs of a host and its kind nodes. The two times are those of the snapshot's request."""
    found, host = [], snapshot.host
    for part in (snapshot, *(node.snapshot for node in snapshot.kind_nodes)):
        if part and run_id.time_of(key := part.journal.rolled_back):
            found.append(LastRun(key, f"run {key} on {host}", None, (), was_rolled_back=True))
        if part and (undo := part.undo):
            run = undo.last_apply
            # A clock that reads a time between the two is right, as far as can be measured.
            ahead = undo.clock - min(max(undo.clock, asked), answered)
            began = run.started - ahead if run.started <= undo.clock else None
            found.append(LastRun(run.batch or host, f"{run} on {host}", began, tuple(undo.earlier)))
    return found


def _time(run: LastRun) -> float | None:
    return run_id.time_of(run.key) or run.began


def few_of(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def choose(hosts: Mapping[str, list[LastRun] | HostError]) -> Choice:
    """Choose the latest run, by the order within each journal and then by the controller's clock."""
    if unread := [name for name, runs in hosts.items() if isinstance(runs, HostError)]:
        return Choice(
            refusal=f"The latest run may be on {few_of(unread)}, which could not be read. {BY_HAND}"
        )
    runs = [run for found in hosts.values() if isinstance(found, list) for run in found]
    failed = [run for run in runs if run.was_rolled_back and len(hosts) > 1]
    runs = [run for run in runs if not run.was_rolled_back]
    superseded = {key for run in runs for key in run.comes_after}
    # Two runs at once can each come after the other, on different hosts.
    runs = [run for run in runs if run.key not in superseded] or runs
    undated = next((run for run in runs if _time(run) is None), None)
    if undated and any(run.key != undated.key for run in runs):
        return Choice(
            refusal="gpunode cannot tell which run is the latest. It has no id for "
            f"{undated.name}, and that host's clock has been set back since. {BY_HAND}"
        )
    latest = max(runs, key=lambda run: (_time(run) or 0, run.began or 0), default=None)
    for run in failed:
        # Whoever reverts after a failed rollout means that one, and not a good one before it.
        if latest and run.key != latest.key and (_time(run) or 0) >= (_time(latest) or 0):
            return Choice(
                refusal=f"The latest run, {run.name}, was rolled back, so there is nothing left to undo. "
                f"The run before it is {latest.name}. {BY_HAND}"
            )
    return Choice(latest)
