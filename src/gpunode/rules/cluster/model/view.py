"""A cluster as one command sees it. Each resource is listed once, and only if something asks for it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

from gpunode.kube.errors import NOT_FOUND, RefusedError
from gpunode.kube.nodes import parse_node
from gpunode.kube.objects import Object
from gpunode.rules.cluster.model.hosts import ExaminedHost, Joined, join

ON_EVERY_SERVER = ("nodes", "pods")

T = TypeVar("T")


class Reader(Protocol):
    def items(self, resource: str, **selectors: str) -> Iterator[Object]: ...

    def get(self, resource: str, name: str, namespace: str = "") -> Object: ...


class ClusterView:
    """A cache of API reads. A refusal is cached too, and raised as the same `RefusedError` each time."""

    def __init__(self, reader: Reader, hosts: Sequence[ExaminedHost] = ()) -> None:
        self.reader, self.hosts = reader, hosts
        self._answers: dict[tuple[str, ...], list[Object] | RefusedError] = {}
        self._derived: dict[object, Any] = {}

    def listed(self, resource: str, fields: str = "") -> list[Object]:
        """List a resource in all namespaces, by a field selector. Return [] if the server lacks it."""
        selectors = {"fieldSelector": fields} if fields else {}
        return self._answer(
            (resource, fields),
            lambda: list(self.reader.items(resource, **selectors)),
            may_be_absent=resource not in ON_EVERY_SERVER,
        )

    def fetched(self, resource: str, name: str, namespace: str = "") -> Object | None:
        """Return one object, or None if it does not exist."""
        key = (resource, name, namespace)
        return next(iter(self._answer(key, lambda: [self.reader.get(*key)], may_be_absent=True)), None)

    def derived(self, make: "Callable[[ClusterView], T]") -> T:
        """Return `make(self)`, computed once however many rules need it."""
        if make not in self._derived:
            try:
                self._derived[make] = make(self)
            except RefusedError as refusal:
                self._derived[make] = refusal
        if isinstance(self._derived[make], RefusedError):
            raise self._derived[make]
        made: T = self._derived[make]
        return made

    def _answer(
        self, key: tuple[str, ...], ask: Callable[[], list[Object]], may_be_absent: bool
    ) -> list[Object]:
        if key not in self._answers:
            try:
                self._answers[key] = ask()
            except RefusedError as refusal:
                self._answers[key] = [] if refusal.code == NOT_FOUND and may_be_absent else refusal
        answer = self._answers[key]
        if isinstance(answer, RefusedError):
            raise answer
        return answer

    @cached_property
    def nodes(self) -> dict[str, Object]:
        return {node["metadata"]["name"]: node for node in self.listed("nodes")}

    @cached_property
    def joined(self) -> Joined:
        return join(list(map(parse_node, self.nodes.values())), self.hosts) if self.hosts else Joined()
