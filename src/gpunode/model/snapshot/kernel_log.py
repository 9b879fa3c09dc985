"""The lines of this boot's kernel log that concern GPUs."""

# ruff: noqa: RUF012  # pydantic copies each default.

from gpunode.model.snapshot.record import Record


class KernelLine(Record):
    seconds_ago: float
    text: str


class KernelLog(Record):
    error: str | None = None
    lines: list[KernelLine] = []  # Oldest first.
    reaches_back: float | None = None  # In seconds, where the kernel has overwritten the start of the boot.
