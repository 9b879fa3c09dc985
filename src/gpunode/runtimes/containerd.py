"""A containerd of its own, as under a kubelet. k3s's is in `k3s.py`."""

import posixpath
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from gpunode.edits import Edit, NoCureError, SetToml
from gpunode.formats import templates, toml
from gpunode.runtimes import toolkit
from gpunode.runtimes.containerd_config import Config, load_files
from gpunode.runtimes.engine import (
    NVIDIA,
    OPERATOR_DROP_IN,
    RUNC_SHIM,
    SYSTEM_FOLDERS,
    Engine,
    default_belongs_to_operator,
    runtimes_key,
)
from gpunode.settings import Settings
from gpunode.snapshot.model import Process, Snapshot
from gpunode.snapshot.reads import Lead, Reads

UNIT = "containerd.service"
CONFIG = "/etc/containerd/config.toml"
SOCKET = "/run/containerd/containerd.sock"
RUNTIMES = ("containerd", "runtimes")
DEFAULT_NAME = ("containerd", "default_runtime_name")

IMPORTS = Lead(
    r"""\bimports\s*=\s*\[((?:[^\[\]"']|"[^"\n]*"|'[^'\n]*'){0,2000})""",
    (("file", "{}"),),
    each=r"""["']([^"'\n]+)["']""",
)


def binary_of(runtime: Any) -> str:
    """containerd takes the option in any case."""
    options = toml.table_at(runtime, ("options",))
    names = [str(value) for key, value in sorted(options.items()) if key.lower() == "binaryname"]
    return names[-1] if names else ""


def _config_flag(flags: Mapping[str, str]) -> str:
    return flags.get("config") or flags.get("c") or CONFIG


class Containerd(Engine):
    name = "containerd"
    start_seconds = 90
    wanted_handlers = (NVIDIA,)
    reads = Reads(
        paths=(("file", CONFIG), ("socket", SOCKET)),
        units=(UNIT,),
        processes="containerd",
        flags=("config", "c", "address", "a"),
        variables=("PATH", *toolkit.CONFIG_VARIABLES),
        versions=("containerd",),
        leads=(
            Lead(r"(?m)^(?:config|c)=(.+)$", (("file", "{}"),)),
            Lead(r"(?m)^(?:address|a)=(/.+)$", (("socket", "{}"),)),
            Lead(r"""grpc["']?\][^\[\]]*?\n[ \t]*address\s*=\s*["'](/[^"']+)""", (("socket", "{}"),)),
            IMPORTS,
            *toolkit.LEADS,
        ),
    )

    def __init__(self, snapshot: Snapshot, settings: Settings, unit: str, process: Process | None) -> None:
        super().__init__(snapshot, settings, unit)
        self.process = process
        self.flags = process.flags if process else self.unit.flags if self.unit else {}
        self.folder = process.folder if process else "/"
        self.config_path = posixpath.normpath(posixpath.join(self.folder, _config_flag(self.flags)))
        self.program = process.program if process else self.unit.program if self.unit else ""

    @classmethod
    def find(cls, snapshot: Snapshot, settings: Settings) -> list[Engine]:
        running: list[Engine] = [
            cls(snapshot, settings, process.unit, process)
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
        release = self.snapshot.version_of(self.program)
        return Config(load_files(self.snapshot, self.config_path, release, self.folder), release)

    @property
    def serves_pods(self) -> bool:
        return not self.config.cri_disabled

    @property
    def config_inputs(self) -> list[str]:
        folders = [
            posixpath.dirname(posixpath.normpath(posixpath.join(posixpath.dirname(file.path), name)))
            for file in self.config.files
            for name in file.data.get("imports", [])
            if "*" in name
        ]
        if self.snapshot.is_absent(self.config_path):
            folders.append(posixpath.dirname(self.config_path))  # It may have had one when it started.
        return [*(file.path for file in self.config.files), *folders, self.program]

    @property
    def socket(self) -> str:
        in_file = self.config.top_level(
            ("grpc", "address"), ("plugins", "io.containerd.server.v1.grpc", "address")
        )
        return self.flags.get("address") or self.flags.get("a") or str(in_file or SOCKET)

    @property
    def source(self) -> str:
        return self.config.layer_for((*RUNTIMES, NVIDIA)).file.path

    @property
    def _runtimes(self) -> toml.Table:
        return toml.table_at(self.config.cri, RUNTIMES)

    @property
    def _legacy_default(self) -> toml.Table:
        """On 1.x this table overrides `default_runtime_name`."""
        table = toml.table_at(self.config.cri, ("containerd", "default_runtime"))
        return table if table.get("runtime_type") and not self.config.merges_deeply else {}

    @property
    def handlers(self) -> Mapping[str, str]:
        return {name: binary_of(runtime) for name, runtime in self._runtimes.items()}

    @property
    def default_handler(self) -> str:
        return (
            "default" if self._legacy_default else str(toml.lookup(self.config.cri, DEFAULT_NAME) or "runc")
        )

    @property
    def default_is_undeclared(self) -> bool:
        """A missing nvidia does not count, since it is about to be added."""
        has_builtin_runc = self.config.merges_deeply or not self._runtimes
        known = [*self._runtimes, NVIDIA, "default", *["runc"] * has_builtin_runc]
        return self.default_handler not in known

    def shim_of(self, handler: str) -> str:
        return str(toml.lookup(self._runtimes, (handler, "runtime_type")) or "")

    def has_shim(self, shim: str) -> bool:
        removed = ("io.containerd.runc.v1", "io.containerd.runtime.v1.linux")
        return bool(shim) and not (self.config.merges_deeply and shim in removed)

    def set_shim(self, handler: str) -> list[Edit]:
        return [self._set({(*RUNTIMES, handler, "runtime_type"): RUNC_SHIM})]

    def set_handlers(self, binaries: Mapping[str, str]) -> list[Edit]:
        edits: list[Edit] = []
        for name, binary in binaries.items():
            options = (*RUNTIMES, name, "options")
            if name in self._runtimes:
                spellings = [
                    key for key in toml.table_at(self.config.cri, options) if key.lower() == "binaryname"
                ]
                edits += [self._set({(*options, key): binary}) for key in spellings or ["BinaryName"]]
            elif self.snapshot.text(self.config_path) is None:
                version = self.config.dialect
                seed = templates.render(
                    "containerd-config.toml", version=version, runtimes=runtimes_key(version), binary=binary
                )
                edits.append(SetToml(self.config_path, {}, seed, self._check("{}")))
            else:
                values = dict(toml.leaves(self._model_runtime(), (*RUNTIMES, name)))
                values[(*options, "BinaryName")] = binary
                if not self._runtimes and not self.config.merges_deeply:
                    # On 1.x the first runtime that a file declares replaces the built-in runc.
                    values = {(*RUNTIMES, "runc", "runtime_type"): RUNC_SHIM, **values}
                edits.append(self._set(values))
        return edits

    def _model_runtime(self) -> toml.Table:
        """The default runtime's settings, or runc's where the default is of another kind, such as Kata."""
        candidates = [
            self._legacy_default or toml.table_at(self._runtimes, (self.default_handler,)),
            toml.table_at(self._runtimes, ("runc",)),
        ]
        # 2.x fills in a runc entry that gives only options.
        model = next(
            (one for one in candidates if one and ".runc." in one.get("runtime_type", RUNC_SHIM)), {}
        )
        options = toml.table_at(model, ("options",))
        return {
            "runtime_type": RUNC_SHIM,
            **{key: value for key, value in model.items() if key not in ("runtime_type", "options")},
            "options": {key: value for key, value in options.items() if key.lower() != "binaryname"},
        }

    def set_default(self, handler: str | None) -> list[Edit]:
        path = self.config.layer_for(DEFAULT_NAME).file.path
        if self._legacy_default:
            raise NoCureError(
                "The deprecated default_runtime table overrides default_runtime_name; remove it."
            )
        if path.endswith("/" + OPERATOR_DROP_IN) and "/toolkit/" in self.handlers.get(NVIDIA, ""):
            raise default_belongs_to_operator(path, handler)
        edits: list[Edit] = [self._set({DEFAULT_NAME: handler or "runc"})]
        if handler is None and "runc" not in self._runtimes and not self.config.merges_deeply:
            edits.append(self._set(dict(toml.leaves(self._model_runtime(), (*RUNTIMES, "runc")))))
        return edits

    def _set(self, values: dict[toml.Key, Any]) -> SetToml:
        """All in the file where the last of them wins."""
        layer = self.config.layer_for(list(values)[-1])
        placed = {(*layer.key, *key): value for key, value in values.items()}
        if self.config.is_blank:
            placed = {("version",): self.config.dialect, **placed}
        return SetToml(layer.file.path, placed, validator=self._check("{}"))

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
                return [f"it runs on {self.config_path}, but {self.unit_name} would start it on {planned}"]
        if self.default_is_undeclared and not self.settings.default_runtime:
            return [f"its default runtime, {self.default_handler}, is not declared"]
        return []


def _stands_alone(snapshot: Snapshot, process: Process) -> bool:
    """Docker, k3s, RKE2, k0s and MicroK8s each run a containerd whose file they generate."""
    if process.unit == UNIT:
        return True
    # Its flags cannot tell: the containerd of k3s wipes them, and so seems to read the usual file.
    if unit := snapshot.units.get(process.unit):
        return unit.main_pid == process.pid and not process.unit.startswith("snap.")
    is_packaged = posixpath.dirname(process.program) in SYSTEM_FOLDERS
    return is_packaged and _config_flag(process.flags) == CONFIG
