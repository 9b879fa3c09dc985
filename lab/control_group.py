"""A cgroup per node: it keeps nodes' systemds apart, and lists exactly the processes that are a node's."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from lab.commands import LabError, wait_until


def unified_hierarchy() -> Path | None:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)


class ControlGroup:
    def __init__(self, name: str) -> None:
        hierarchy = unified_hierarchy()
        if hierarchy is None:
            raise LabError("the lab needs a cgroup2 mount")
        self.hierarchy = hierarchy
        self.path = hierarchy / name

    def joining(self, under: str = "") -> list[str]:
        """Put before a command, this runs it in the group."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self.path / under / "cgroup.procs")]

    def pids(self, under: str = "") -> list[int]:
        found: list[int] = []
        for folder, _, _ in os.walk(self.path / under):
            with suppress(OSError):  # A group can go away while it is read.
                found += map(int, Path(folder, "cgroup.procs").read_text().split())
        return found

    def is_populated(self) -> bool:
        """The kernel's own answer. `pids` can miss a process that moves to a new subgroup, as nspawn does."""
        try:
            return "populated 1" in (self.path / "cgroup.events").read_text()
        except OSError:
            return False

    def destroy(self) -> None:
        if not wait_until(self._kill_and_remove, seconds=30):
            raise LabError(f"processes {self.pids()} in {self.path} will not end")

    def _kill_and_remove(self) -> bool:
        for pid in filter(None, self.pids()):  # 0 stands for a process in another PID namespace.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
        return not self.path.exists()
