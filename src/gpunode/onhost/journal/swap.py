"""One file or link, replaced in a single rename."""

import contextlib
import fnmatch
import os
import stat
from typing import Iterator, List, Optional, Tuple

from ..encoding import bytes_to_wire, wire_to_bytes
from ..failure import Failure
from ..protocol import FileRequest
from ..redact.masking import mask, refill, revealed
from ..system import durable, selinux, states
from ..system.tree import Tree
from .history import Entry

STAGED, KEPT = durable.STAGED, ".gpunode-kept"


def stale(path: str) -> Failure:
    return Failure(f"{path} has changed since the plan was made; run again")


def scratch_name(path: str, loaded: List[str]) -> str:
    """Return a name near the file, for the rename, that no pattern such as `conf.d/*` would load."""
    directory, name = os.path.split(path)
    while directory != "/" and any(
        directory == os.path.dirname(pattern)
        and fnmatch.fnmatchcase("." + name + ending, os.path.basename(pattern))
        for pattern in loaded
        for ending in (STAGED, KEPT)
    ):
        directory, name = os.path.dirname(directory), os.path.basename(directory) + "." + name
    return os.path.join(directory, "." + name)


def _is_public(located: str) -> bool:
    return bool(os.stat(located).st_mode & stat.S_IROTH)


def _private_lender(tree: Tree, edited: str, lenders: List[Tuple[str, str]]) -> str:
    """Return a private file from which `edited` has a value that no public file has too, or ""."""
    hidden = {path: mask(path, text)[1] for path, text in lenders}
    public = {name for path in hidden if _is_public(tree.locate(path)) for name in hidden[path]}
    return next((path for path in hidden if any(name in edited for name in hidden[path].keys() - public)), "")


def clear_scratch(tree: Tree, entry: Entry) -> None:
    """Remove a file's staged and kept copies, as far as possible."""
    with contextlib.suppress(OSError):
        for ending in (STAGED, KEPT):
            durable.remove(tree.locate(entry["scratch"] + ending, follow=False))


def remove_new_directories(tree: Tree, entries: List[Entry]) -> None:
    """Remove the directories that were made for these files, unless another file has moved in."""
    for entry in reversed(entries):
        for directory in entry["new_folders"]:
            with contextlib.suppress(OSError):
                durable.remove_directory(tree.locate(directory, follow=False))


class Swap:
    """A change that puts `content` or `link` at `path`, or removes it. `named` is the user's name for it."""

    def __init__(
        self, tree: Tree, named: str, path: str, scratch: str, content: Optional[bytes], link: Optional[str]
    ) -> None:
        self.tree, self.named, self.path, self.scratch = tree, named, path, scratch
        self.content, self.link = content, link
        self.target = tree.locate(path, follow=False)
        self.staged = tree.locate(scratch + STAGED, follow=False)
        self.before = states.at(tree, path)
        self.after = states.ABSENT
        if link is not None:
            self.after = states.LINK + link
        elif content is not None:
            self.after = states.of_content(content)
        had_content = self.before.startswith(states.CONTENT)
        self.old_content = tree.read(path) if had_content else None
        self.old_attributes = durable.attributes_of(self.target) if had_content else None
        self.attributes = self.old_attributes
        self.new_mode = 0o644
        self.validator: List[str] = []

    @classmethod
    def planned(cls, tree: Tree, change: FileRequest, loaded: List[str]) -> "Swap":
        """Return the swap for a planned change. Raise `Failure` if the file has changed since the plan."""
        named, content, private = change["path"], None, ""
        secrets = change.get("secrets") or {}
        try:
            original: Optional[bytes] = tree.read(named)
        except (FileNotFoundError, NotADirectoryError):
            original = None
        if states.digest(original) != change["sha256"]:
            raise stale(named)
        path = states.unfollowed(tree, named)
        if change["content"] is not None:
            path = tree.resolve(named)  # A symlinked file is edited where it is, so that the link survives.
            old = bytes_to_wire(original or b"")
            lent = [(lender, bytes_to_wire(tree.read(lender))) for lender in change["lenders"]]
            edited = revealed(change["content"], secrets)
            content = wire_to_bytes(refill(named, edited, old, lent))
            private = _private_lender(tree, edited, lent)
        patterns = [states.unfollowed(tree, pattern) for pattern in loaded]
        swap = cls(tree, named, path, scratch_name(path, patterns), content, change["link"])
        if content is not None and swap.old_content != original:
            raise stale(named)
        if secrets:
            swap.new_mode = 0o600
            swap.attributes = swap.attributes and dict(swap.attributes, mode=swap.attributes["mode"] & ~0o007)
        if private:
            swap.new_mode = 0o600
            if original is not None and _is_public(swap.target):
                raise Failure(
                    f"the change would copy a value from {private}, which not everyone may read, "
                    f"to {named}, which everyone may read; make the change by hand"
                )
        # From another directory, the candidate's relative imports would not be found.
        is_at_home = os.path.dirname(swap.scratch) == tree.resolve(os.path.dirname(named))
        if is_at_home or b"imports" not in (content or b""):
            swap.validator = [swap.staged if word == "{}" else word for word in change["validator"]]
        return swap

    @classmethod
    def restoring(cls, tree: Tree, entry: Entry, backup: Optional[bytes]) -> "Swap":
        link = states.link_target(entry["before"])
        swap = cls(tree, entry["named"], entry["path"], entry["scratch"], backup, link)
        swap.attributes = swap.old_attributes or entry["attributes"]
        if entry.get("closed") and swap.attributes:  # The secret goes, so others may read it again.
            swap.attributes = dict(swap.attributes, mode=entry["attributes"]["mode"])
        return swap

    def entry(self) -> Entry:
        new_directories, directory = [], os.path.dirname(self.path)
        while not os.path.lexists(self.tree.locate(directory, follow=False)):
            new_directories.append(directory)
            directory = os.path.dirname(directory)
        return {
            "named": self.named,
            "path": self.path,
            "scratch": self.scratch,
            "backup": "",
            "before": self.before,
            "after": [self.after],
            "attributes": self.old_attributes,
            "closed": bool(self.old_attributes) and self.attributes != self.old_attributes,
            "new_folders": new_directories,
            "edited_between": False,
        }

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, Failure) as error:
            reason = getattr(error, "strerror", None) or error
            raise Failure(f"{self.named} cannot be written: {reason}") from error

    def stage(self) -> None:
        with self._naming_errors():
            if self.after != states.ABSENT:
                selinux.label(self.tree, durable.make_directory(os.path.dirname(self.target)))
            if self.link is not None:
                durable.remove(self.staged)
                os.symlink(self.link, self.staged)
            elif self.content is not None:
                durable.write_new(self.staged, self.content, self.new_mode, self.attributes)

    def keep_old(self) -> None:
        """Give the old file a second name, so that a rollback needs no room on the disk."""
        if self.old_content is not None:
            with contextlib.suppress(OSError):  # Then the backup serves.
                os.link(self.target, self.tree.locate(self.scratch + KEPT, follow=False))

    def commit(self) -> None:
        if states.at(self.tree, self.path) != self.before:
            raise stale(self.named)
        with self._naming_errors():
            if self.after == states.ABSENT:
                durable.remove(self.target)
            else:
                durable.rename(self.staged, self.target)
                selinux.label(self.tree, [] if self.attributes else [self.target])
