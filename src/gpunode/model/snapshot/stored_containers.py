"""The containers that an engine would start again. Only a plan that takes something away reads them."""

# ruff: noqa: RUF012  # pydantic copies each default.

from gpunode.model.snapshot.record import Record


class StoredContainer(Record):
    id: str
    name: str
    handler: str = ""
    asks_by: list[str] = []
    privileged: bool = False
    is_kind_node: bool = False


class Store(Record):
    containers: list[StoredContainer] = []
    error: str | None = None
