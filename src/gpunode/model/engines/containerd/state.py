"""How a standalone containerd is found, and what its next start would give."""

import posixpath
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from gpunode.formats import toml
from gpunode.model.engine import NVIDIA, SYSTEM_DIRECTORIES, Engine, may_be_toolkit
from gpunode.model.engines.containerd import handlers as containerd_handlers
from gpunode.model.engines.containerd import mistakes
from gpunode.model.engines.containerd import readers as containerd_readers
from gpunode.model.engines.containerd.config import RUNTIMES, Config, load_files
from gpunode.model.engines.containerd.deprecated import LINUX_SHIM
from gpunode.model.engines.containerd.handlers import SHIMS_OF_1X
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Process, Snapshot
from gpunode.model.snapshot.reads import PrefetchHint, Reads
from gpunode.model.toolkit import install as toolkit

UNIT = "containerd.service"
CONFIG = "/etc/containerd/config.toml"
SOCKET = "/run/containerd/containerd.sock"
# Where nvidia-ctk writes: 1.18.0 to the second, later ones to the first.
DROP_INS = ("/etc/containerd/conf.d/*.toml", "/etc/containerd/config.d/*.toml")
# The rules whose fix changes how all the rest is read.
KEY_MISPLACED, CRI_DISABLED = "containerd-config-key-misplaced", "cri-plugin-disabled"
VERSION_MISMATCH = "containerd-config-version-mismatch"

IMPORTS = PrefetchHint(
    r"""\bimports\s*=\s*\[((?:[^\[\]"']|"[^"\n]*"|'[^'\n]*'){0,2000})""",
    (("file", "{}"),),
    each=r"""["']([^"'\n]+)["']""",
)


def _config_flag(flags: Mapping[str, str]) -> str:
    return flags.get("config") or flags.get("c") or CONFIG


class ContainerdState(Engine):
    name = "containerd"
    start_seconds = 90
    reads = Reads(
        paths=(("file", CONFIG), ("socket", SOCKET), *(("file", pattern) for pattern in DROP_INS)),
        units=(UNIT,),
        processes="containerd",
        flags=("config", "c", "address", "a", "root", "state", "log-level"),
        variables=("PATH", *toolkit.CONFIG_VARIABLES),
        versions=("containerd",),
        prefetch=(
            PrefetchHint(r"(?m)^(?:config|c)=(.+)$", (("file", "{}"),)),
            PrefetchHint(r"(?m)^(?:address|a)=(/.+)$", (("socket", "{}"),)),
            PrefetchHint(r"""grpc["']?\][^\[\]]*?\n[ \t]*address\s*=\s*["'](/[^"']+)""", (("socket", "{}"),)),
            IMPORTS,
            *toolkit.PREFETCH_HINTS,
        ),
    )

    def __init__(self, snapshot: Snapshot, settings: Settings, unit: str, process: Process | None) -> None:
        super().__init__(snapshot, settings, unit)
        self.process = process
        self.flags = process.flags if process else self.unit.flags if self.unit else {}
        self.directory = process.directory if process else "/"
        self.config_path = posixpath.normpath(posixpath.join(self.directory, _config_flag(self.flags)))
        self.program = process.program if process else self.unit.program if self.unit else ""

    @classmethod
    def find(cls, snapshot: Snapshot, settings: Settings) -> list[Engine]:
        running: list[Engine] = [
            cls(snapshot, settings, _unit_of(snapshot, process), process)
            for process in snapshot.processes
            if process.name == cls.name and _stands_alone(snapshot, process)
        ]
        unit, named = snapshot.units.get(UNIT), cls.name in (settings.runtimes or ())
        if snapshot.live:
            is_in_use = unit is not None and (named or unit.enabled or unit.meant_to_run)
        else:
            is_in_use = named or unit is not None or not snapshot.is_absent(CONFIG)
        return running or ([cls(snapshot, settings, UNIT, None)] if is_in_use else [])

    @cached_property
    def config(self) -> Config:
        """The merged configuration, with the fixes that are due, so that one run can build on them."""
        release = self.snapshot.version_of(self.program)
        files = load_files(self.snapshot, self.config_path, release, self.directory, self._due_fixes)
        # What a distribution hands on cannot be validated here, so its files are only reported.
        if self.settings.fixes(VERSION_MISMATCH) and self.unit_name:
            files = mistakes.with_versions_lowered(files, release)
        config = Config(files, release)
        mistakes.check_loads(config)
        mistakes.check_syntax(config, self.snapshot, self.snapshot.versions.get(self.program, ""))
        return config

    @cached_property
    def readers(self) -> list[Config]:
        """The files as each containerd that may run them reads them."""
        return [self.config] if self.snapshot.live else containerd_readers.readers_of_tree(self.config)

    def _due_fixes(self, data: toml.Table) -> dict[toml.Key, Any]:
        asked = set(filter(self.settings.fixes, self.settings.fix))
        fixes = mistakes.moving_up(data) if KEY_MISPLACED in asked else {}
        if CRI_DISABLED in asked and (self.is_meant_for_pods or not self.snapshot.live):
            fixes |= mistakes.without_cri_disabled(toml.with_values(data, fixes))
        return fixes

    @property
    def is_meant_for_pods(self) -> bool:
        """Whether it should serve pods. It may be only Docker's, also beside k3s, RKE2 or k0s."""
        kubelet = self.snapshot.units.get("kubelet.service")
        has_kubelet = kubelet is not None and kubelet.meant_to_run
        return bool(self.unit_name) and (has_kubelet or self.name in (self.settings.runtimes or ()))

    @property
    def files_that_disable_cri(self) -> list[str]:
        """The files that disable CRI as they are on disk, without the fixes."""
        return [
            file.path
            for file in self.config.files
            if ("disabled_plugins",) in file.fixes or self.config.cri_disabled
            if mistakes.without_cri_disabled(self.snapshot.parsed(file.path, toml.parse))
        ]

    @property
    def serves_pods(self) -> bool:
        return not self.config.cri_disabled

    @property
    def config_inputs(self) -> list[str]:
        directories = [
            posixpath.dirname(posixpath.normpath(posixpath.join(posixpath.dirname(file.path), name)))
            for file in self.config.files
            for name in file.data.get("imports", [])
            if "*" in name
        ]
        if self.snapshot.is_absent(self.config_path):
            directories.append(posixpath.dirname(self.config_path))  # It may have had one when it started.
        return [*(file.path for file in self.config.files), *directories, self.program]

    @property
    def socket(self) -> str:
        keys = ("grpc", "address"), ("plugins", "io.containerd.server.v1.grpc", "address")
        in_file = self.config.top_level(*keys)
        return self.flags.get("address") or self.flags.get("a") or str(in_file or SOCKET)

    @property
    def source(self) -> str:
        return self.config.layer_for((*RUNTIMES, NVIDIA)).file.path

    @property
    def _runtimes(self) -> toml.Table:
        return containerd_handlers.runtimes_of(self.readers[0])

    @property
    def handlers(self) -> Mapping[str, str]:
        """The binaries by handler. In a tree, nvidia counts only if all readers have it, at its worst."""
        by_reader = [containerd_handlers.binaries_of(reader) for reader in self.readers]
        if any(NVIDIA not in binaries for binaries in by_reader):
            return {name: binary for name, binary in by_reader[0].items() if name != NVIDIA}
        if self.shim_of(NVIDIA) == LINUX_SHIM:  # Only 1.x can run that.
            return by_reader[0]
        return {**by_reader[0], NVIDIA: min((binaries[NVIDIA] for binaries in by_reader), key=may_be_toolkit)}

    def binary_names_of(self, handler: str) -> dict[str, str]:
        written = containerd_handlers.spellings(self._runtimes.get(handler), "BinaryName")
        return {key: str(value) for key, value in written.items()}

    @property
    def default_handler(self) -> str:
        return containerd_handlers.default_in_force(self._reader_of_default)

    @property
    def defaults_to_toolkit(self) -> bool:
        return containerd_handlers.defaults_to_toolkit(self._reader_of_default)

    @property
    def _reader_of_default(self) -> Config:
        """The reader whose default counts: in a tree, one whose default is unwanted, if there is one."""
        wanted = self.settings.default_runtime
        for reader in self.readers:
            if wanted not in (None, containerd_handlers.defaults_to_toolkit(reader)):
                return reader
        return self.readers[0]

    @property
    def default_is_undeclared(self) -> bool:
        """Whether the default names no handler. A missing nvidia does not count: it is about to be added."""
        oldest = self.readers[0]
        has_builtin_runc = oldest.merges_deeply or not self._runtimes
        known = [*self._runtimes, NVIDIA, *(["runc"] if has_builtin_runc else [])]
        has_table = containerd_handlers.legacy_default_of(oldest)
        return not has_table and containerd_handlers.default_of(oldest) not in [*known, "default"]

    def shim_of(self, handler: str) -> str:
        """Return the handler's shim. In a tree, that is a shim that does not work, if any reader has one."""
        having = [reader for reader in self.readers if handler in containerd_handlers.runtimes_of(reader)]
        shims = (containerd_handlers.shim_of(reader, handler) for reader in having)
        return min(shims, key=self.has_shim, default="")

    def has_shim(self, shim: str) -> bool:
        may_be_2x = self.config.merges_deeply or (self.readers[-1].merges_deeply and shim != LINUX_SHIM)
        return bool(shim) and not (may_be_2x and shim in SHIMS_OF_1X)

    @property
    def validator(self) -> tuple[str, ...]:
        return self._check(self.config_path)

    def _check(self, path: str) -> tuple[str, ...]:
        can_run = self.snapshot.version_of(self.program) is not None
        return (self.program, "--config", path, "config", "dump") if can_run else ()

    def restart_hazards(self) -> list[str]:
        if self.process and self.unit and posixpath.basename(self.unit.program) == self.name:
            planned = _config_flag(self.unit.flags)
            if planned != _config_flag(self.process.flags):
                return [
                    f"it runs with {self.config_path}, but {self.unit_name} would start it with {planned}"
                ]
        if self.live and self.serves_pods and (paths := self.files_that_disable_cri):
            return [
                f"a rollback would start it with the old {paths[0]}, which turns CRI off. Run "
                "`gpunode apply` again once this run has corrected that file."
            ]
        if self.default_is_undeclared and not self.settings.default_runtime:
            return [f"its default runtime, {self.default_handler}, is not declared"]
        return []


def _unit_of(snapshot: Snapshot, process: Process) -> str:
    """Return the process's unit, even if `[cgroup] path` or --runtime-cgroups moved it to another cgroup."""
    unit = snapshot.units.get(UNIT)
    return UNIT if unit and unit.main_pid == process.pid else process.unit


def _stands_alone(snapshot: Snapshot, process: Process) -> bool:
    """Return whether this containerd is standalone, and not run by Docker, k3s, RKE2, k0s or MicroK8s."""
    if _unit_of(snapshot, process) == UNIT:
        return True
    # Its flags cannot tell: the containerd of k3s wipes them, and so seems to read the usual file.
    if unit := snapshot.units.get(process.unit):
        return unit.main_pid == process.pid and not process.unit.startswith("snap.")
    is_packaged = posixpath.dirname(process.program) in SYSTEM_DIRECTORIES
    return is_packaged and _config_flag(process.flags) == CONFIG
