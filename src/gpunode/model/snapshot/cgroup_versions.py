"""The versions of the programs that write a container's device rules."""

from gpunode.model.snapshot.record import Record


class CgroupVersions(Record):
    systemd: int | None
    runc: dict[str, dict[str, str]]  # By engine's address, then by path. Empty where it cannot be read.
