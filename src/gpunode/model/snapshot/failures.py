"""The GPU containers that have lately failed on a host."""

# ruff: noqa: RUF012  # pydantic copies each default.

from gpunode.model.snapshot.record import Record


class Failure(Record):
    engine: str  # Its address; empty if only the kubelet told of it.
    time: float
    name: str
    error: str  # With an ellipsis for each run of words that are not known to be harmless.
    place: str  # Where the whole error can be read.
    is_about_gpus: bool  # If that is not plain, it counts only with an error that a rule knows.
    ran: bool = False  # It started, and the error is the last of its output.
    # None if the engine no longer has the container.
    asked_for_gpus: bool | None = None
    handler: str | None = None  # Empty for the default.
    has_driver_files: bool = False  # The engine itself mounted them, as it does for a CDI device.


class Failures(Record):
    failures: list[Failure] = []
    gaps: list[str] = []  # What could not be read.
    # When these last changed. They are looked up only where something failed.
    toolkit_changed: float = 0
    driver_changed: float = 0
    applied: float = 0
    handler_changed: float = 0
