"""The Xid errors in the kernel log, sorted by the action that NVIDIA's catalogue gives for each."""

import re
from dataclasses import dataclass

from gpunode.model.snapshot.kernel import KernelLog

RECENT_SECONDS = 24 * 3600
# These call for a reset, a restart of the machine, or a look at the hardware. For those that are
# `HARMLESS`, the catalogue says to restart the application or to do nothing.
OF_THE_CARD = {
    46: "the GPU stopped processing",
    48: "a double-bit ECC error",
    54: "auxiliary power is not connected",
    62: "a micro-controller halted",
    64: "a memory row or page could not be retired",
    74: "an NVLink error",
    79: "the GPU has fallen off the bus",
    95: "an uncontained memory error",
    109: "a context switch timed out",
    110: "a security fault",
    119: "the GSP firmware did not answer",
    120: "a GSP firmware error",
    136: "NVLink training failed",
    140: "an unrecovered ECC error",
    143: "the GPU failed to initialise",
    151: "a key rotation error",
    155: "an NVLink error",
    156: "a resource was retired",
    158: "a fatal timeout",
}
HARMLESS = (13, 31, 43, 45, 63, 94)
NVLINK_5 = range(144, 151)  # Each line says whether it is fatal.
LINE = re.compile(
    r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})[^)]*\): (\d{1,4})\b"
)


@dataclass(frozen=True)
class Xid:
    address: str
    number: int
    seconds_ago: float
    meaning: str  # Empty unless it is known to be a fault of the card's.

    @property
    def is_recent(self) -> bool:
        return self.seconds_ago < RECENT_SECONDS

    @property
    def is_unknown(self) -> bool:
        return not self.meaning and self.number not in (*HARMLESS, *NVLINK_5)

    def __str__(self) -> str:
        meaning = f" ({self.meaning})" if self.meaning else ""
        return f"Xid {self.number}{meaning} {span(self.seconds_ago)} ago"


def span(seconds: float) -> str:
    if seconds < 2 * 3600:
        return f"{max(seconds / 60, 1):.0f} min"
    return f"{seconds / 3600:.0f} hours" if seconds < 2 * 86400 else f"{seconds / 86400:.0f} days"


def logged(log: KernelLog | None) -> list[Xid]:
    """Return the last logged Xid of each number on each card."""
    found = {}
    for line in log.lines if log else []:
        if match := LINE.search(line.text):
            address, number = match[1].lower(), int(match[2])
            is_fatal_link = number in NVLINK_5 and re.search(r"\sFatal\s", line.text)
            meaning = "a fatal NVLink error" if is_fatal_link else OF_THE_CARD.get(number, "")
            found[address, number, meaning] = Xid(address, number, line.seconds_ago, meaning)
    return list(found.values())
