"""The programs behind a CRI-O handler: its monitor, its runtime, and the one that the toolkit hands on to."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from gpunode.formats import toml
from gpunode.model.engine import SYSTEM_DIRECTORIES
from gpunode.model.engines.crio.config import OCI_TYPES, Config, type_of
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.toolkit.install import Toolkit

LOW_LEVEL_RUNTIMES = ("nvidia-container-runtime", "runtimes")
TOOLKITS_OWN_CHOICE = ("runc", "crun")
PACKAGED_MONITOR = "/usr/libexec/crio/conmon"


def candidates_of(toolkit: Toolkit) -> list[str]:
    """A value of the wrong type is another rule's business."""
    written = toolkit.value(LOW_LEVEL_RUNTIMES)
    return [str(one) for one in written] if isinstance(written, list) else [*TOOLKITS_OWN_CHOICE]


@dataclass(frozen=True)
class Programs:
    snapshot: Snapshot
    config: Config
    search_path: list[str]  # The daemon's.

    def first(self, names: Iterable[str], directories: Iterable[str]) -> str | None:
        places = [*directories]
        paths = (
            path for one in names for path in ([one] if "/" in one else [f"{at}/{one}" for at in places])
        )
        return next((path for path in paths if self.snapshot.program(path).executable), None)

    def _find(self, path: str, name: str) -> str | None:
        """Only where no path is given does CRI-O search. A tree may hold only configuration."""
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
        """The keys that give a handler one. Empty if none is known."""
        for name in [self.config.model, *self.config.declared]:
            if not self.flaw_of(name) and (monitor := self.monitor_of(name)):
                return {"runtime_type": type_of(self.config.entry(name)), "monitor_path": monitor}
        packaged = self.first(["conmon", PACKAGED_MONITOR], self.search_path)
        return {"runtime_type": "oci", "monitor_path": packaged} if packaged else {}

    def flaw_of(self, handler: str) -> str | None:
        """Why it could not run an OCI runtime, whichever that is."""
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
        """A runtime gets its handler's `monitor_env`, and none of the daemon's variables."""
        entry = self.config.entry(handler if handler in self.config.entries else self.config.model)
        return dict(one.partition("=")[::2] for one in entry.get("monitor_env", []))

    def low_level_of(self, handler: str, candidates: Iterable[str]) -> str | None:
        """What the toolkit would run. It adds the usual directories to its PATH."""
        given = self.environment_of(handler).get("PATH", "")
        directories = [directory.rstrip("/") for directory in given.split(":") if directory.startswith("/")]
        return self.first(candidates, [*directories, *SYSTEM_DIRECTORIES])
