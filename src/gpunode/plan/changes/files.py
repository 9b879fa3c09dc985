"""The files and links that a plan writes or removes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gpunode.errors import BadFileError
from gpunode.model.edits import SetJson, SetLink, SetText, SetToml, TextEdit
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.journal import Undo
from gpunode.model.snapshot.model import from_wire
from gpunode.model.snapshot.recognition import lenders, new_secrets
from gpunode.onhost.encoding import to_wire
from gpunode.onhost.protocol import Changes, FileRequest
from gpunode.plan.changes.base import ChangeKind, FileChange, Line

if TYPE_CHECKING:
    from gpunode.plan.plan import Plan


@dataclass(frozen=True)
class Files(ChangeKind[TextEdit | SetLink]):
    """One change for each file, however many edits it gets."""

    edit_type = TextEdit | SetLink
    by_path: Mapping[str, FileChange] = field(default_factory=dict)
    change_times: Mapping[str, float | None] = field(default_factory=dict)  # Of the files that it depends on.

    def merged(self, edit: TextEdit | SetLink, host: HostState) -> "Files":
        """Return these changes with one more edit. Raise `BadFileError` if the file cannot take it."""
        path, file = edit.path, host.snapshot.file(edit.path)
        if isinstance(edit, SetLink):
            change = FileChange(path, file.sha256, None, None, edit.target)
        elif isinstance(edit, SetText) and edit.text is None and file.link:
            # Only the link goes, so its target's text is no part of the diff.
            change = FileChange(path, file.sha256, None, None)
        else:
            text = host.snapshot.text(path)
            change = self.by_path.get(path, FileChange(path, file.sha256, text, text))
            validator = edit.validator if isinstance(edit, SetToml | SetJson) else change.validator
            try:
                change = replace(change, after=edit.apply(change.after), validator=validator)
            except BadFileError as problem:
                raise problem.at(path) from None
        return replace(self, by_path={**self.by_path, path: change})

    def without_unchanged(self, host: HostState) -> "Files":
        """Return these changes, less the files that their edits leave as they are."""
        by_path = {
            path: change
            for path, change in self.by_path.items()
            if change.link
            or change.before != change.after
            or (change.after is None and not host.snapshot.is_absent(path))
        }
        return replace(self, by_path=by_path)

    def reverting(self, undo: Undo) -> "Files":
        changes = (
            FileChange(file.path, None, from_wire(file.now), from_wire(file.then), file.then_link)
            for file in undo.files
            if file.differs
        )
        return Files({change.path: change for change in changes})

    def compared(self) -> Mapping[str, object]:
        files = {path: (file.sha256, file.after, file.link) for path, file in self.by_path.items()}
        return {path: (files.get(path), self.change_times.get(path)) for path in [*files, *self.change_times]}

    def describe(self, plan: "Plan") -> Iterator[Line]:
        for path, file in self.by_path.items():
            if file.link:
                yield Line("link", path, path, file.link)
            elif file.before is None and file.after is None:
                yield Line("remove", path, path)
            else:
                yield Line("file", path, path, file=file)

    def requests(self, host: HostState) -> list[FileRequest]:
        return [
            {
                "path": change.path,
                "sha256": change.sha256,
                "content": None if change.after is None else to_wire(change.after),
                "lenders": lenders(host.snapshot, change.before, change.after),
                "secrets": new_secrets(host.settings, change.before, change.after),
                "link": change.link,
                "validator": list(change.validator),
            }
            for change in self.by_path.values()
        ]

    def add_to(self, request: Changes, plan: "Plan") -> None:
        request["files"] = self.requests(plan.host)
        request["loaded"] = list(plan.host.snapshot.listings)
        request["stamps"] = dict(self.change_times)
