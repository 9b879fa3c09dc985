"""The comparison of a fresh plan with the saved one."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass

from gpunode.errors import RefusalError
from gpunode.fleet.saved import record
from gpunode.fleet.saved.document import PLAN_AGAIN, Action, SavedHost
from gpunode.plan.plan import Plan
from gpunode.report.model import HostReport
from gpunode.report.states import rule_states
from gpunode.report.wording import some_of

MOST_NAMES = 5
IS_DONE = "This host no longer needs any of the changes in the saved plan."


@dataclass(frozen=True)
class Review:
    """What was saved of one host. `saved` is None if the host is not in the file."""

    saved: SavedHost | None

    def is_done(self, report: HostReport, plan: Plan) -> bool:
        """Return whether the host needs no change, because the faults that the plan was to fix are gone."""
        if not (self.saved and self.saved.actions):
            return False
        fresh, states = record.of_host(report, plan), rule_states(report)
        are_gone = all(states.get(rule, "clean") == "clean" for rule in self.saved.fixes)
        is_read = report.status not in ("failed", "skipped")
        return is_read and are_gone and not fresh.actions and not _other_machine(self.saved, fresh)

    def require_same(self, report: HostReport, plan: Plan) -> None:
        """Raise `RefusalError` unless this is the saved plan, made from the same inputs."""
        saved, fresh = self._entry(), record.of_host(report, plan)
        if reason := _other_machine(saved, fresh):
            raise RefusalError(f"{reason} {PLAN_AGAIN}")
        found = [*_changed_inputs(saved, fresh, plan), *_additions(saved, fresh), *_omissions(saved, fresh)]
        if found:
            raise RefusalError(f"it no longer matches the saved plan. {' '.join(found)} {PLAN_AGAIN}")

    def require_nothing_new(self, report: HostReport, plan: Plan) -> None:
        """Raise `RefusalError` if a host on which a package fix has begun needs more than was shown."""
        fresh = record.of_host(report, plan)
        # The saved stage has named the packages that its later steps install.
        rest = [action for action in fresh.actions if action.kind not in ("stage", "step")]
        if found := list(_additions(self._entry(), fresh.model_copy(update={"actions": rest}))):
            raise RefusalError(
                f"The saved plan does not cover the remaining changes. {' '.join(found)} {PLAN_AGAIN}"
            )

    def _entry(self) -> SavedHost:
        if self.saved is None:
            raise RefusalError("it is not in the saved plan. Leave it out with --limit, or make a new plan.")
        if self.saved.unread:
            raise RefusalError(f"it could not be read when the saved plan was made. {PLAN_AGAIN}")
        return self.saved


def _other_machine(saved: SavedHost, fresh: SavedHost) -> str | None:
    for name, identity in fresh.machines.items():
        if saved.machines.get(name, identity if name != record.HOST else None) != identity:
            return f"the saved plan was made for another {name} of the same name."
    return None


def _listed(sentence: str, names: list[str]) -> Iterator[str]:
    if names:
        yield f"{sentence}: {some_of(list(dict.fromkeys(names)), MOST_NAMES)}."


def _changed_inputs(saved: SavedHost, fresh: SavedHost, plan: Plan) -> Iterator[str]:
    if not saved.actions:
        yield from ["It needed no change when the plan was saved."] if fresh.actions else []
        return
    if any(saved.journals.get(name) != revision for name, revision in fresh.journals.items()):
        was_undone = any(part.host.snapshot.journal.rolled_back for part in plan.with_kind_nodes)
        undone = ", and was rolled back" if was_undone else ""
        yield f"Another gpunode run has worked on this host since the plan was saved{undone}."
    # A file that the fresh plan no longer rests on may be the very one whose edit ended the need for a fix.
    now = {**plan.host.snapshot.change_times, **fresh.inputs}
    changed = [path for path, then in saved.inputs.items() if now.get(path, then) != then]
    changed += [path for path in fresh.inputs if path not in saved.inputs]
    # Nothing lists a drop-in that is gone, but its directory has changed.
    changed += [path for path in saved.inputs if path not in now and posixpath.dirname(path) in changed]
    files = [path for path in changed if not any(other.startswith(f"{path}/") for other in changed)]
    yield from _listed("These files were changed, added or removed after the plan was saved", files)


def _name(action: Action) -> str:
    return action.subject if action.kind == "step" else f"{action.kind} {action.subject}"


def _additions(saved: SavedHost, fresh: SavedHost) -> Iterator[str]:
    shown = set(map(_name, saved.actions))
    new = [_name(action) for action in fresh.actions if action not in saved.actions]
    yield from _listed("These changes would now be different", [name for name in new if name in shown])
    yield from _listed("These changes were not in the plan", [name for name in new if name not in shown])
    for risk in fresh.interruptions:
        alike = [
            old
            for old in saved.interruptions
            if (old.subject, old.cause, old.stops_workloads)
            == (risk.subject, risk.cause, risk.stops_workloads)
        ]
        known = {name for old in alike for name in old.workloads}
        if unseen := [name for name in risk.workloads if name not in known]:
            yield from _listed(f"The plan did not show that {risk.subject} would affect", unseen)
        elif not alike:
            yield f"The plan did not show this: {risk.cause}."


def _omissions(saved: SavedHost, fresh: SavedHost) -> Iterator[str]:
    altered = {_name(action) for action in fresh.actions if action not in saved.actions}
    gone = [action for action in saved.actions if action not in fresh.actions and not _may_lapse(action)]
    names = [name for name in map(_name, gone) if name not in altered]
    yield from _listed("These changes would no longer be made", names)


def _may_lapse(action: Action) -> bool:
    """A pod may have ended since, and the driver makes device nodes by itself."""
    return action.kind == "restart-container" or action.subject.startswith("/dev/")
