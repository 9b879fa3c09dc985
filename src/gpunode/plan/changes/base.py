"""The interface of one kind of change on the controller. `change_set` lists the kinds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from gpunode.model.edits import Edit
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.journal import Undo
from gpunode.onhost.protocol import Changes

if TYPE_CHECKING:
    from typing_extensions import Self

    from gpunode.plan.plan import Plan

E = TypeVar("E")
T = TypeVar("T")


@dataclass(frozen=True)
class FileChange:
    path: str
    sha256: str | None  # Of the file that the plan was made from.
    before: str | None
    after: str | None
    link: str | None = None
    validator: tuple[str, ...] = ()


class Line(NamedTuple):
    """One entry in a report's `changes`."""

    kind: str  # A verb such as "start". A report shows it before the path, and has it as `kind` in the JSON.
    path: str
    subject: str  # As `ChangeKind.subject` returns it, so that the entry can name its rules.
    detail: str = ""
    file: FileChange | None = None  # To be shown as a diff.


class ChangeKind(Generic[E]):
    """All of a plan's changes of one kind, as a frozen dataclass whose defaults mean "none".

    `E` is the type of the edits that ask for them.
    """

    edit_type: ClassVar[Any]  # `E` again, for `isinstance`.
    subject_field: ClassVar[str] = "path"  # The edit's field that `subject` returns.
    in_transaction: ClassVar[bool] = True  # False for what is done by the controller, or only said.

    @property
    def is_empty(self) -> bool:
        return self == type(self)()

    def subject(self, edit: E) -> str:
        """Return the path, unit or word under which the plan lists the rules that asked for an edit."""
        return str(getattr(edit, self.subject_field))

    def merged(self, edit: E, host: HostState) -> "Self":
        """Return these changes with one more edit. Asking twice is the same as asking once."""
        raise NotImplementedError

    def follow_ups(self, host: HostState) -> Iterable[Edit]:
        """Return the edits of other kinds that these changes make necessary."""
        return ()

    def reverting(self, undo: Undo) -> "Self":
        """Return the changes of this kind that a revert makes."""
        return self

    def impact_of_revert(self, host: HostState) -> Iterable[Edit]:
        """Return the disruptions that these changes cause as a revert. For a fix, its rule gives them."""
        return ()

    def compared(self) -> Mapping[str, object]:
        """Return what a fresh plan must repeat exactly, by the words that name it in a refusal."""
        return {}

    def differences(self, fresh: "Self") -> list[str]:
        """Return the names of the changes for which a fresh plan does something else."""
        old, new = self.compared(), fresh.compared()
        return [name for name in {**old, **new} if old.get(name) != new.get(name)]

    def describe(self, plan: "Plan") -> Iterable[Line]:
        """Return the entries for the report."""
        return ()

    def add_to(self, request: Changes, plan: "Plan") -> None:
        """Write this kind's keys of the request to the host, also where it has no change."""


@dataclass(frozen=True)
class NamedChanges(ChangeKind[E]):
    """A kind whose edits each hold only a name, which is their subject."""

    verb: ClassVar[str | None] = None  # For the report's entry of each name. None for no entries.
    names: tuple[str, ...] = ()  # In order.

    def merged(self, edit: E, host: HostState) -> "Self":
        return replace(self, names=appended(self.names, self.subject(edit)))

    def describe(self, plan: "Plan") -> list[Line]:
        return [Line(self.verb, name, name) for name in self.names] if self.verb else []


def appended(items: tuple[T, ...], item: T) -> tuple[T, ...]:
    """Return the items with one more at the end, unless it is among them."""
    return items if item in items else (*items, item)
