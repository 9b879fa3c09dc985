"""The programs behind a CRI-O handler: its monitor, its runtime, and the one that the toolkit hands on to."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from gpunode.formats import toml
from gpunode.model.engine import SYSTEM_DIRECTORIES, directories_in, first_program
from gpunode.model.engines.crio.config import OCI_TYPES, Config, type_of
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.toolkit.install import Toolkit

LOW_LEVEL_RUNTIMES = ("nvidia-container-runtime", "runtimes")
DEFAULT_LOW_LEVEL = ("runc", "crun")
PACKAGED_MONITOR = "/usr/libexec/crio/conmon"


def candidates_of(toolkit: Toolkit) -> list[str]:
    """Return the low-level runtimes that the toolkit tries. Another rule reports a value of a wrong type."""
    written = toolkit.value(LOW_LEVEL_RUNTIMES)
    return [str(name) for name in written] if isinstance(written, list) else [*DEFAULT_LOW_LEVEL]


@dataclass(frozen=True)
class Programs:
    snapshot: Snapshot
    config: Config
    search_path: list[str]  # The daemon's.

    def first(self, names: Iterable[str], directories: list[str]) -> str | None:
        return next(filter(None, (first_program(self.snapshot, name, directories) for name in names)), None)

    def _find(self, path: str, name: str) -> str | None:
        """Find a program. CRI-O searches only if no path is given; a tree may hold only configuration."""
        if not path:
            return self.first([name], self.search_path)
        is_there = path.startswith("/") and (not self.snapshot.live or self.snapshot.program(path).executable)
        return path if is_there else None

    def runtime_of(self, handler: str) -> str | None:
        entry = self.config.entry(handler)
        name = self.config.default if entry.get("inherit_default_runtime") else handler
        return self._find(entry.get("runtime_path", ""), name)

    def monitor_of(self, handler: str) -> str | None:
        entry = self.config.entry(handler)
        return self._find(entry.get("monitor_path", ""), "conmon" if type_of(entry) == "oci" else "conmonrs")

    def working_monitor(self) -> toml.Table:
        """Return the keys that give a handler a working monitor, or none if no monitor is known."""
        for name in [self.config.model, *self.config.declared]:
            if not self.flaw_of(name) and (monitor := self.monitor_of(name)):
                return {"runtime_type": type_of(self.config.entry(name)), "monitor_path": monitor}
        packaged = self.first(["conmon", PACKAGED_MONITOR], self.search_path)
        return {"runtime_type": "oci", "monitor_path": packaged} if packaged else {}

    def flaw_of(self, handler: str) -> str | None:
        """Return why the handler could not run any OCI runtime, or None if it could."""
        entry = self.config.entry(handler)
        kind, monitor = type_of(entry), entry.get("monitor_path")
        if kind not in OCI_TYPES:
            return f"the runtime_type {kind}"
        if not self.monitor_of(handler):
            if monitor:
                return f"the monitor_path {monitor}, which is not there"
            return "no monitor_path, and its monitor is not on the PATH"
        if kind == "oci" and posixpath.basename(monitor or "").endswith("conmonrs"):
            return "conmon-rs as its monitor, which needs the runtime_type pod"
        return None

    def environment_of(self, handler: str) -> dict[str, str]:
        """Return a runtime's variables: its handler's `monitor_env`, and none of the daemon's."""
        entry = self.config.entry(handler if handler in self.config.entries else self.config.model)
        return dict(variable.partition("=")[::2] for variable in entry.get("monitor_env", []))

    def low_level_of(self, handler: str, candidates: Iterable[str]) -> str | None:
        """Return the runtime that the toolkit would run. It adds the usual directories to its PATH."""
        given = self.environment_of(handler).get("PATH", "")
        return self.first(candidates, [*directories_in(given), *SYSTEM_DIRECTORIES])
