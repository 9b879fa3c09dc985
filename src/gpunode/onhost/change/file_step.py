"""The step that writes, links and removes files."""

from typing import Any, Dict, List

from ..engines import validators
from ..failure import Failure
from ..journal import history, swap
from ..journal.change_times import changed_at
from ..journal.history import Entry, Run
from ..journal.journal import Journal, backup_path, boot_id, read_backup
from ..protocol import RehearsalRequest
from ..system import durable, states
from ..system.tree import Tree
from . import file_revert
from .step import Attempt, Step


def swaps_of(tree: Tree, reverted: List[Run], plan: RehearsalRequest) -> List[swap.Swap]:
    """Return the plan's changes to files. Raise `Failure` if a file has changed since the plan was made."""
    if reverted:
        return file_revert.swaps(tree, history.joined(reverted), [file["path"] for file in plan["files"]])
    return [swap.Swap.planned(tree, file, plan["loaded"]) for file in plan["files"]]


def validate(tree: Tree, command: List[str], what: str) -> None:
    """Raise `Failure` if the command, unless it is empty, rejects `what`."""
    problem = validators.config_error(tree, command) if command else ""
    if problem:
        program = command[1] if command[0] == validators.AS_UNIT else command[0]
        raise Failure(f"{program} rejects {what}: {problem}")


class Files(Step):
    """Files and links, each replaced in a single rename."""

    needs_live_host = False

    def prepare(self) -> None:
        if len({file.path for file in self.work.swaps}) < len(self.work.swaps):
            raise Failure("two of the paths to change are the same file, because of a link")
        # The plan depends on the engines' other files too, and a restart would load them.
        for path, changed in self.plan["stamps"].items():
            if changed_at(self.tree, self.journal.state["written"], path) != changed:
                raise swap.stale(path)

    def record(self) -> Run:
        entries = [file.entry() for file in self.work.swaps]
        for entry in entries:
            if entry["path"].startswith("/run/"):  # Such a change ends with the boot.
                entry["boot"] = boot_id(self.tree)
        return {"files": entries}

    def stage(self) -> None:
        for file in self.work.swaps:
            file.stage()
        for file in self.work.swaps:
            validate(self.tree, file.validator, file.named)

    def apply(self, record: Run) -> None:
        for file in self.work.swaps:
            file.keep_old()
            file.commit()

    def finish_revert(self, undone: Run) -> None:
        swap.remove_new_directories(self.tree, undone["files"])

    @classmethod
    def roll_back(cls, journal: Journal, run: Run, attempt: Attempt) -> None:
        for entry in reversed(run["files"]):
            with attempt():
                _restore(journal.tree, entry)
            swap.clear_scratch(journal.tree, entry)
        swap.remove_new_directories(journal.tree, run["files"])

    @classmethod
    def clear_scratch(cls, tree: Tree, run: Run) -> None:
        for entry in run["files"]:
            swap.clear_scratch(tree, entry)

    @classmethod
    def preview_revert(cls, tree: Tree, run: Run) -> Dict[str, Any]:
        return {"files": [file_revert.preview(tree, entry) for entry in run["files"]]}

    @classmethod
    def kept_by_rollback(cls, tree: Tree, run: Run) -> List[str]:
        return [
            f"Someone else has changed {entry['named']} meanwhile, so gpunode left it alone."
            for entry in run["files"]
            if states.at(tree, entry["path"]) != entry["before"]
        ]

    @classmethod
    def describe_state(cls, tree: Tree, run: Run) -> List[str]:
        lines = []
        for entry in run["files"]:
            now, backup = states.at(tree, entry["path"]), backup_path(entry)
            if now == entry["before"]:
                state = "is the same as before the run"
            else:
                state = (
                    "still has gpunode's change" if now in entry["after"] else "was changed by someone else"
                )
                state += "; its backup is " + backup if backup else "; before, it was " + entry["before"]
            lines.append(f"{entry['named']} {state}")
        return lines


def _restore(tree: Tree, entry: Entry) -> None:
    now = states.at(tree, entry["path"])
    # What someone else wrote meanwhile is theirs to keep, and the run may never have got to the file.
    if now == entry["before"] or now not in entry["after"]:
        return
    if entry["edited_between"]:
        raise Failure(f"{entry['named']} was not restored, because it also contains someone else's edit")
    kept, target = entry["scratch"] + swap.KEPT, tree.locate(entry["path"], follow=False)
    if entry["before"] != states.ABSENT and states.at(tree, kept) == entry["before"]:
        try:
            durable.rename(tree.locate(kept, follow=False), target)
        except OSError as error:
            raise Failure(f"{entry['named']} cannot be restored: {error.strerror}") from error
    else:
        restoring = swap.Swap.restoring(tree, entry, read_backup(tree, entry))
        restoring.stage()
        restoring.commit()
