"""The job that takes gpunode off a host: a revert of every run, then what installs left, then the state."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from functools import partial

from gpunode.errors import HostError, RefusalError
from gpunode.fleet.apply_job import ApplyJob
from gpunode.fleet.control_plane import ControlPlane
from gpunode.fleet.install.packages import UNHOLD
from gpunode.fleet.install.stage_planner import OutdatedError
from gpunode.fleet.job import Job
from gpunode.fleet.session import Session
from gpunode.onhost.journal import logbook
from gpunode.plan import origin
from gpunode.plan.bootstrap.actions import Action, MoveAside, RunCommand
from gpunode.plan.bootstrap.installer import Installer
from gpunode.plan.plan import Plan
from gpunode.plan.revert.leftovers import Leftovers
from gpunode.report import build, uninstall
from gpunode.report.model import Change
from gpunode.report.render.change_lines import headline
from gpunode.report.uninstall import change

NOTHING_REMOVED = "Nothing is removed."
RESUMABLE = "gpunode's state is still on the host, so the next uninstall continues from there."


def read_leftovers(session: Session) -> dict[str, Leftovers]:
    """Return the leftovers by kind node, with "" for the host."""
    found = session.reader.ask_every_node({"leftovers": True})["leftovers"]
    return {node: Leftovers.model_validate(part) for node, part in found.items()}


def _steps(host: Leftovers) -> Iterator[tuple[list[Change], Action]]:
    """Yield the actions after the revert. Each is found again by the next run, until it is done."""
    for image in host.images:
        if image.rebuild:
            yield [change("initramfs", image.path)], RunCommand(image.rebuild, "rebuild the initramfs")
    # Only a key's file tells that the key is ours, so the key goes first.
    for key in (key for key, why_kept in host.keys.items() if not why_kept):
        yield [change("remove-key", key)], RunCommand(("rpm", "--erase", key), "remove the key")
    if host.files:
        removals = [change("remove", path) for path in host.files]
        yield removals, RunCommand(("rm", "-rf", "--", *host.files), "remove the files")
    for path, name in host.moves.items():
        yield [change("move", path, name)], MoveAside(path, name)
    # dnf reads every repository for this, so it comes once ours, which may be out of reach, have gone.
    for manager, command in UNHOLD.items():
        if host.holds and manager == host.manager:
            releases = [change("release", name) for name in host.holds]
            yield releases, RunCommand((*command.split(), *host.holds), "release the holds")


class UninstallJob(ApplyJob):
    def __init__(
        self,
        session: Session,
        installer: Installer,
        plan: Plan,
        found: dict[str, Leftovers],
        refusal: str | None,
    ) -> None:
        """With a `refusal`, the job only shows what it would do."""
        super().__init__(session, plan)
        self._installer, self._found, self._steps = installer, found, list(_steps(found[""]))
        changes = [*(line for lines, _ in self._steps for line in lines), *uninstall.of_state(found)]
        self._has_work = not refusal and (self._has_work or bool(changes))
        self.report = uninstall.with_leftovers(self.report, found, changes)
        if refusal:
            self.report.status, self.report.message = "failed", f"{NOTHING_REMOVED} {refusal}"

    def run(self, control_plane: ControlPlane, fleet: Collection[Job]) -> None:
        try:
            with self._installer.locked():
                shown, now = self._found[""], read_leftovers(self.session)[""]
                if any(now.blockers()) or list(_steps(now)) != self._steps or now.risks() != shown.risks():
                    raise RefusalError("what it has of gpunode's differs from the plan. Run again.")
                self._apply(control_plane)
                if not self.report.is_bad:
                    self._remove_leftovers()
        except HostError as error:
            if self.was_begun:
                raise
            self.report = build.not_changed(self.name, self.plan, str(error))

    def _remove_leftovers(self) -> None:
        reverted, done = self.report, list[Change]()

        def report(**update: object) -> None:
            whole = uninstall.with_leftovers(reverted, self._found, done)
            self.report = whole.model_copy(update={"applied": reverted.applied or bool(done), **update})

        def attempt(purpose: str, changes: list[Change], work: Callable[[], object]) -> bool:
            report(status="failed", outcome="unknown", message=f"The run was interrupted. {RESUMABLE}")
            self.session.log(purpose)
            try:
                work()
            except HostError as error:
                message = f"gpunode could not {purpose}: {error}\n{RESUMABLE}"
                report(status="failed", outcome="unfinished", message=message)
                return False
            done.extend(changes)
            return True

        for changes, action in self._steps:
            purpose = action.purpose if isinstance(action, RunCommand) else headline(changes[0])
            if not attempt(purpose, changes, partial(self._perform, action)):
                return
        if attempt(
            "remove the journal, the backups and the history", uninstall.of_state(self._found), self._forget
        ):
            report(status="changed", applied=True, message=reverted.message if reverted.applied else None)

    def _perform(self, action: Action) -> None:
        while True:
            with contextlib.suppress(OutdatedError):  # It has waited for another package manager.
                return self._installer.perform(action)

    def _forget(self) -> None:
        entry = {"id": self.session.run_id, "kind": "uninstall", "outcome": logbook.DONE}
        changes = {"files": self._found[""].files, "undoes": [], "restarts": [], "other": []}
        line = logbook.line_of({**entry, **origin.of_this_run([]), **changes})
        self.session.reader.ask_every_node({"forget": line})
