"""Whether the run that an id names can be reverted, on one host and on all of a revert's hosts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from gpunode.errors import HostError
from gpunode.model.snapshot.journal import HistoryEntry, RevertState
from gpunode.plan.revert.latest_run import Choice, few_of

# Each follows "Run ID". `first` is the first of the related runs.
SENTENCES: dict[RevertState, str] = {
    "after-interrupted-run": "cannot be undone while run {first} is unfinished. Finish that run with "
    "`gpunode apply` or `gpunode revert` first.",
    "after-later-runs": "cannot be undone alone, because later runs changed the same things. First revert "
    "{related}, starting with `gpunode revert --run {first}`.",
    "with-later-run": "was interrupted, and run {first} finished it. Undo both together with "
    "`gpunode revert --run {first}`.",
    "merged": "is among the oldest runs, which the journal keeps as one record. They can be undone only "
    "together with all other runs, by `gpunode revert --all`.",
    "possible": "can be reverted.",
    "forgotten": "cannot be undone, because the journal no longer holds its backups.",
    "reverted": "was already reverted by run {first}.",
    "packages": "only did the steps of a bootstrap or a package fix, and a revert cannot undo those.",
    "is-revert": "is itself a revert. To make the changes again, run `gpunode apply`.",
    "nothing-left": "was rolled back, so there is nothing left to undo.",
}
BLOCKED = ("after-interrupted-run", "after-later-runs", "with-later-run", "merged")
UNDOABLE_OR_UNDONE = ("possible", "reverted", "nothing-left")


class Standing(NamedTuple):
    state: RevertState
    related: tuple[str, ...]  # The runs that the state speaks of.

    def sentence(self, run: str) -> str:
        first = self.related[0] if self.related else ""
        return f"Run {run} {SENTENCES[self.state].format(first=first, related=', '.join(self.related))}"


def standing(parts: Sequence[HistoryEntry]) -> Standing:
    """Return the standing of one run, from the entries that it left on a host and its kind nodes."""
    state = min((part.revert for part in parts), key=get_args(RevertState).index)
    related = (run for part in parts if part.revert == state for run in part.related)
    return Standing(state, tuple(dict.fromkeys(related)))


def why_skipped(run: str, parts: Sequence[HistoryEntry]) -> str:
    return standing(parts).sentence(run) if parts else f"Run {run} did not change this host."


def blocker(run: str, parts: Sequence[HistoryEntry]) -> str:
    """Return what keeps one host from undoing its part of the run, or an empty string."""
    return found.sentence(run) if parts and (found := standing(parts)).state in BLOCKED else ""


def choose(run: str, hosts: Mapping[str, list[HistoryEntry] | HostError]) -> Choice:
    """Refuse the revert unless every host that the run changed can undo it."""
    if unread := [name for name, parts in hosts.items() if isinstance(parts, HostError)]:
        return Choice(
            refusal=f"Run {run} may have changed {few_of(unread)}, which could not be read. "
            "To revert it on the other hosts, choose them with --limit."
        )
    known = {name: standing(parts) for name, parts in hosts.items() if isinstance(parts, list) and parts}
    if not known:
        return Choice(refusal=f"None of these hosts has a run {run}. `gpunode history` lists the ids.")
    for found in known.values():
        if found.state in BLOCKED:
            names = [name for name, other in known.items() if other == found]
            where = f"On {few_of(names)}: " if len(names) < len(hosts) else ""
            return Choice(refusal=where + found.sentence(run))
    if not any(found.state in UNDOABLE_OR_UNDONE for found in known.values()):
        return Choice(refusal=next(iter(known.values())).sentence(run))
    return Choice()
