"""A containerd of its own, as under a kubelet. k3s's is in `k3s.py`."""

import posixpath
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from gpunode.edits import Edit, NoCureError, SetToml
from gpunode.formats import templates, toml
from gpunode.runtimes import containerd_slips, toolkit
from gpunode.runtimes.containerd_config import Config, ConfigFile, load_files
from gpunode.runtimes.engine import (
    NVIDIA,
    OPERATOR_DROP_IN,
    RUNC_SHIM,
    SYSTEM_FOLDERS,
    Engine,
    default_belongs_to_operator,
    is_nvidia,
    runtimes_key,
)
from gpunode.settings import Settings
from gpunode.snapshot.model import Process, Snapshot
from gpunode.snapshot.reads import Lead, Reads

UNIT = "containerd.service"
CONFIG = "/etc/containerd/config.toml"
SOCKET = "/run/containerd/containerd.sock"
LINUX_SHIM = "io.containerd.runtime.v1.linux"  # It has keys of its own, which 1.x refuses on any other.
SHIMS_OF_1X = ("io.containerd.runc.v1", LINUX_SHIM)
RUNTIMES = ("containerd", "runtimes")
# Where nvidia-ctk writes: 1.18.0 to the second, later ones to the first.
DROP_INS = ("/etc/containerd/conf.d/*.toml", "/etc/containerd/config.d/*.toml")
# The rules whose cure changes how all the rest is read.
KEY_MISPLACED, CRI_DISABLED = "containerd-config-key-misplaced", "cri-plugin-disabled"
DEFAULT_NAME = ("containerd", "default_runtime_name")
SYSTEMD_CGROUP = ("options", "SystemdCgroup")

IMPORTS = Lead(
    r"""\bimports\s*=\s*\[((?:[^\[\]"']|"[^"\n]*"|'[^'\n]*'){0,2000})""",
    (("file", "{}"),),
    each=r"""["']([^"'\n]+)["']""",
)


def binary_names(runtime: Any) -> dict[str, str]:
    """Each spelling of the option, with its value."""
    options = toml.table_at(runtime, ("options",))
    return {key: str(value) for key, value in sorted(options.items()) if key.lower() == "binaryname"}


def binary_of(runtime: Any, on_1x: bool = False) -> str:
    """2.x takes the option in any case, and the last in sorted order. 1.x tries four spellings in turn."""
    if on_1x and toml.lookup(runtime, ("runtime_type",)) == LINUX_SHIM:
        key = ("options", "Runtime") if "options" in runtime else ("runtime_engine",)
        return str(toml.lookup(runtime, key) or "")
    names = binary_names(runtime)
    order = ("BinaryName", "binaryname", "BINARYNAME", "binaryName") if on_1x else reversed(names)
    return next((names[key] for key in order if key in names), "")


def _runtimes_of(config: Config) -> toml.Table:
    return toml.table_at(config.cri, RUNTIMES)


def _default_of(config: Config) -> str:
    return str(toml.lookup(config.cri, DEFAULT_NAME) or "runc")


def _legacy_default_of(config: Config) -> toml.Table:
    """On 1.x this table overrides `default_runtime_name`."""
    table = toml.table_at(config.cri, ("containerd", "default_runtime"))
    return table if table.get("runtime_type") and not config.merges_deeply else {}


def _model_runtime(config: Config, name: str) -> dict[toml.Key, Any]:
    """The default runtime's settings, or runc's where the default is of another kind, such as Kata."""
    candidates = [
        _legacy_default_of(config) or toml.table_at(_runtimes_of(config), (_default_of(config),)),
        toml.table_at(_runtimes_of(config), ("runc",)),
    ]
    # 2.x fills in a runc entry that gives only options.
    model = next(
        (one for one in candidates if one and ".runc." in str(one.get("runtime_type", RUNC_SHIM))), {}
    )
    copied = {
        key: containerd_slips.unquoted(key, value)
        for key, value in sorted(toml.leaves(model, (*RUNTIMES, name)), key=lambda leaf: len(leaf[0]))
        if key[-1] != "runtime_type" and key[-1].lower() != "binaryname"
        if not containerd_slips.is_stray(key, value)
    }
    return {(*RUNTIMES, name, "runtime_type"): RUNC_SHIM, **copied}


def _config_flag(flags: Mapping[str, str]) -> str:
    return flags.get("config") or flags.get("c") or CONFIG


class Containerd(Engine):
    name = "containerd"
    start_seconds = 90
    wanted_handlers = (NVIDIA,)
    reads = Reads(
        paths=(("file", CONFIG), ("socket", SOCKET), *(("file", pattern) for pattern in DROP_INS)),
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
        """With the mends that `gpu_fix` asks for, so that one run can build on them."""
        release = self.snapshot.version_of(self.program)
        config = Config(
            load_files(self.snapshot, self.config_path, release, self.folder, self._mends), release
        )
        containerd_slips.check_loads(config)
        return config

    def _mends(self, data: toml.Table) -> dict[toml.Key, Any]:
        asked = set(filter(self.settings.cures, self.settings.fix))
        mends = containerd_slips.moving_up(data) if KEY_MISPLACED in asked else {}
        if CRI_DISABLED in asked and not self.snapshot.live:
            mends |= containerd_slips.without_cri_disabled(toml.with_values(data, mends))
        return mends

    def edit(self, file: ConfigFile, values: Mapping[toml.Key, Any]) -> SetToml:
        # A file is validated with its imports as they were. A restart validates them all once more.
        validator = () if self._refused_imports - {file.path} else self._check("{}")
        return SetToml(file.path, {**file.mends, **values}, validator=validator)

    @cached_property
    def _refused_imports(self) -> set[str]:
        def is_refused(file: ConfigFile) -> bool:
            text = self.snapshot.text(file.path) or ""
            is_misencoded = self.config.merges_deeply and toml.as_plain_utf_8(text) != text
            return bool(is_misencoded or file.mends or containerd_slips.quoted_booleans(self.config, file))

        return {file.path for file in self.config.files[1:] if is_refused(file)}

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
        return _runtimes_of(self.config)

    @property
    def _legacy_default(self) -> toml.Table:
        return _legacy_default_of(self.config)

    @property
    def handlers(self) -> Mapping[str, str]:
        on_1x = not self.config.merges_deeply
        return {name: binary_of(runtime, on_1x) for name, runtime in self._runtimes.items()}

    def binary_names_of(self, handler: str) -> dict[str, str]:
        return binary_names(self._runtimes.get(handler))

    @property
    def default_handler(self) -> str:
        # An import may hide from 1.x the very default that is unwanted.
        is_unwanted = self.settings.default_runtime is False
        if is_unwanted and self._on_2x and is_nvidia(theirs := _default_of(self._on_2x)):
            return theirs
        return "default" if self._legacy_default else _default_of(self.config)

    @property
    def default_is_undeclared(self) -> bool:
        """A missing nvidia does not count, since it is about to be added."""
        has_builtin_runc = self.config.merges_deeply or not self._runtimes
        known = [*self._runtimes, NVIDIA, "default", *["runc"] * has_builtin_runc]
        return self.default_handler not in known

    def shim_of(self, handler: str) -> str:
        return str(toml.lookup(self._runtimes, (handler, "runtime_type")) or "")

    def has_shim(self, shim: str) -> bool:
        may_be_2x = self.config.merges_deeply or (self._on_2x and shim != LINUX_SHIM)
        return bool(shim) and not (may_be_2x and shim in SHIMS_OF_1X)

    def set_shim(self, handler: str) -> list[Edit]:
        return self._set_everywhere({(*RUNTIMES, handler, "runtime_type"): RUNC_SHIM})

    def set_handlers(self, binaries: Mapping[str, str]) -> list[Edit]:
        edits: list[Edit] = []
        for name, binary in binaries.items():
            if self.shim_of(name) == LINUX_SHIM and not self.config.merges_deeply:
                raise NoCureError(
                    f"The {name} handler runs on {LINUX_SHIM}, which takes no BinaryName. "
                    f"Move it to {RUNC_SHIM} by hand, without runtime_engine and runtime_root."
                )
            if name in self._runtimes:
                spellings = [*self.binary_names_of(name)]
                if not self.handlers[name] and "BinaryName" not in spellings:
                    spellings.append("BinaryName")
                for key in spellings:
                    edits += self._set_everywhere({(*RUNTIMES, name, "options", key): binary})
            elif self.snapshot.text(self.config_path) is None:
                version = self.config.dialect
                seed = templates.render(
                    "containerd-config.toml", version=version, runtimes=runtimes_key(version), binary=binary
                )
                edits.append(SetToml(self.config_path, {}, seed, self._check("{}")))
            else:
                edits += self._new_handler(name, binary)
        return edits

    def _new_handler(self, name: str, binary: str) -> list[Edit]:
        other = self._on_2x
        # 2.x would take this binary in place of one that an import hides from 1.x only.
        hidden = binary_of(_runtimes_of(other).get(name)) if other else ""
        if self.locate(hidden) or (NVIDIA in hidden and not self.locate(binary)):
            binary = hidden
        named = {(*RUNTIMES, name, "options", "BinaryName"): binary}
        model = _model_runtime(self.config, name)
        values = model | named
        if not self._runtimes and not self.config.merges_deeply:
            # On 1.x the first runtime that a file declares replaces the built-in runc.
            values = {(*RUNTIMES, "runc", "runtime_type"): RUNC_SHIM, **values}
        edits: list[Edit] = [self._set(values)]
        if other and name not in _runtimes_of(other):
            # 2.x keeps what an import hides from 1.x, so its runc may differ. 1.x never reads this copy.
            theirs = _model_runtime(other, name)
            if self.config.dialect == 1 or theirs != model:
                edits.append(self._set(theirs | named, other))
        return edits

    @cached_property
    def _on_2x(self) -> Config | None:
        """A tree of files may be run by either."""
        return None if self.snapshot.live else self.config.on_2x()

    def _set_everywhere(self, values: dict[toml.Key, Any]) -> list[Edit]:
        """1.x and 2.x share no CRI table in a file of version 1."""
        other = self._on_2x if self.config.dialect == 1 else None
        return [self._set(values), *([self._set(values, other)] if other else [])]

    def set_default(self, handler: str | None) -> list[Edit]:
        path = self.config.layer_for(DEFAULT_NAME).file.path
        if self._legacy_default:
            raise NoCureError(
                "The deprecated default_runtime table overrides default_runtime_name; remove it."
            )
        if path.endswith("/" + OPERATOR_DROP_IN) and "/toolkit/" in self.handlers.get(NVIDIA, ""):
            raise default_belongs_to_operator(path, handler)
        edits = self._set_everywhere({DEFAULT_NAME: handler or "runc"})
        if handler is None and "runc" not in self._runtimes:
            # 1.x has none by now, and the built-in one of 2.x lacks the settings that pods have had.
            return edits + self._set_everywhere(_model_runtime(self.config, "runc"))
        if handler and handler in self._runtimes and not self.has_shim(self.shim_of(handler)):
            edits += self.set_shim(handler)  # Even under gpu_only: a broken default would fail every pod.
        return edits + self._keeping_cgroup_driver(handler or "runc")

    def _keeping_cgroup_driver(self, handler: str) -> list[Edit]:
        """Every new pod fails or flaps under a default whose driver is not the kubelet's."""
        if self.config.cri.get("systemd_cgroup") is True and not self.config.merges_deeply:
            if self.shim_of(handler) == LINUX_SHIM:
                return []
            raise NoCureError(
                f"With systemd_cgroup = true, CRI loads only with a default on {LINUX_SHIM}. "
                f"Move the handlers to {RUNC_SHIM} and options.SystemdCgroup by hand."
            )
        key = (*RUNTIMES, handler, *SYSTEMD_CGROUP)
        now = _model_runtime(self.config, handler).get(key)
        then = containerd_slips.unquoted(key, toml.lookup(self.config.cri, key))
        if handler not in self._runtimes or now is None or bool(now) == bool(then):
            return []
        if then is None:
            return self._set_everywhere({key: now})
        raise NoCureError(
            f"The {handler} handler has SystemdCgroup = {toml.literal(then)}, unlike the default, "
            "so every pod would change its cgroup driver. Give both the kubelet's."
        )

    def _set(self, values: dict[toml.Key, Any], config: Config | None = None) -> SetToml:
        """All in the file where the last of them wins."""
        self._refuse_stray_version()
        layer = (config or self.config).layer_for(list(values)[-1])
        placed = {(*layer.key, *key): value for key, value in values.items()}
        if self.config.is_blank:
            placed = {("version",): self.config.dialect, **placed}
        return self.edit(layer.file, placed)

    def _refuse_stray_version(self) -> None:
        """Tables of version 1 would keep containerd from starting once that line is moved up."""
        root = self.config.root
        meant = containerd_slips.moving_up(root.data).get(("version",), 1)
        if meant >= 2 and not root.version and not self.config.is_blank:
            raise NoCureError(
                f"{root.path} has its version below a header, so which tables count is unsettled. "
                f"Move it to the top, or set gpu_fix={KEY_MISPLACED}."
            )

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
