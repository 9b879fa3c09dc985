"""k3s, server or agent. It writes containerd's file at each start, so only its inputs are edited."""

import posixpath
import re
from collections.abc import Mapping
from functools import cached_property, partial

from packaging.version import Version

from gpunode.edits import Edit, NoCureError, Notice, SetBlock, SetText
from gpunode.formats import templates, toml, yaml
from gpunode.runtimes import kubernetes, toolkit
from gpunode.runtimes.containerd import DEFAULT_NAME, IMPORTS, RUNTIMES, binary_of
from gpunode.runtimes.containerd_config import Config, ConfigFile, load_files
from gpunode.runtimes.engine import (
    NVIDIA,
    NVIDIA_CDI,
    OPERATOR_DROP_IN,
    Engine,
    default_belongs_to_operator,
    runtimes_key,
)
from gpunode.runtimes.k3s_releases import Release
from gpunode.runtimes.k3s_template import Template
from gpunode.settings import Settings
from gpunode.snapshot.model import Snapshot
from gpunode.snapshot.reads import Lead, Path, Reads

UNITS = ("k3s.service", "k3s-agent.service")
CONFIG = "/etc/rancher/k3s/config.yaml"
DATA_DIR = "/var/lib/rancher/k3s"
SOCKET = "/run/k3s/containerd/containerd.sock"
RENDERED, V2_TEMPLATE, V3_TEMPLATE = "config.toml", "config.toml.tmpl", "config-v3.toml.tmpl"
REGISTRIES = "/etc/rancher/k3s/registries.yaml"
ETCD = "server/db/etcd"
# With none of these, a server keeps its data in SQLite, which no second server can share.
SHARED_STORE = (
    "cluster-init",
    "server",
    "datastore-endpoint",
    "K3S_CLUSTER_INIT",
    "K3S_URL",
    "K3S_DATASTORE_ENDPOINT",
)
DROP_IN = "zz-gpunode.yaml"  # The last name wins.
YAML_FALSE = ("false", "no", "n", "off", "0", "f")
COMMAND_LINE = "the service's command line"


def _containerd_files(data_dir: str) -> tuple[Path, ...]:
    return tuple(
        ("file", f"{data_dir}/agent/etc/containerd/{name}") for name in (RENDERED, V2_TEMPLATE, V3_TEMPLATE)
    )


def _data_paths(data_dir: str) -> tuple[Path, ...]:
    return (*_containerd_files(data_dir), ("stamp", f"{data_dir}/{ETCD}"))


def _config_files(config: str) -> tuple[Path, ...]:
    return tuple(("file", config + ending) for ending in ("", ".d/*.yaml", ".d/*.yml", ".d/" + DROP_IN))


class K3s(Engine):
    name = "k3s"
    start_seconds = 300
    wanted_handlers = (NVIDIA, NVIDIA_CDI)
    reads = Reads(
        paths=(*_config_files(CONFIG), *_data_paths(DATA_DIR), ("stamp", REGISTRIES), ("socket", SOCKET)),
        units=UNITS,
        processes=r"k3s([- ].*)?",
        flags=(
            "config",
            "c",
            "data-dir",
            "d",
            "default-runtime",
            "container-runtime-endpoint",
            "docker",
            "private-registry",
        ),
        unshown=SHARED_STORE,
        variables=("PATH", "K3S_CONFIG_FILE", "K3S_DATA_DIR", *toolkit.CONFIG_VARIABLES),
        versions=("k3s",),
        leads=(
            Lead(r"(?m)^(?:config|c|K3S_CONFIG_FILE)=(.+)$", _config_files("{}")),
            Lead(
                r"""(?m)(?:data-dir["']?[:=]|^d=|^K3S_DATA_DIR=)\s*["']?(/[^"'#\r\n]*[^"'#\s,}])""",
                _data_paths("{}"),
            ),
            IMPORTS,
            *toolkit.LEADS,
        ),
    )

    @classmethod
    def find(cls, snapshot: Snapshot, settings: Settings) -> list[Engine]:
        named = cls.name in (settings.runtimes or ())
        installed = {name: unit for name, unit in snapshot.units.items() if name.startswith(cls.name)}
        names = [name for name, unit in installed.items() if unit.meant_to_run] or [
            name for name, unit in installed.items() if unit.enabled or named or not snapshot.live
        ]
        if not names and not snapshot.live:
            paths = [path for _, path in (*_config_files(CONFIG), *_containerd_files(DATA_DIR))]
            if named or any(not snapshot.is_absent(found) for path in paths for found in snapshot.glob(path)):
                names = [UNITS[0]]
        return [cls(snapshot, settings, name) for name in names[:1]]

    @cached_property
    def release(self) -> Release:
        return Release(self.snapshot.version_of(self.unit.program) if self.unit else None)

    @cached_property
    def config_path(self) -> str:
        flags, variables = (self.unit.flags, self.unit.environment) if self.unit else ({}, {})
        given = variables.get("K3S_CONFIG_FILE") or flags.get("config") or flags.get("c")
        return posixpath.normpath(posixpath.join("/", given or CONFIG))

    @property
    def drop_in(self) -> str:
        return f"{self.config_path}.d/{DROP_IN}"

    @cached_property
    def _option_sources(self) -> list[tuple[str, Mapping[str, object]]]:
        drop_ins = [
            path
            for ending in ("yaml", "yml")
            for path in self.snapshot.glob(f"{self.config_path}.d/*.{ending}")
        ]
        files = [
            (path, self.snapshot.parsed(path, yaml.parse_mapping))
            for path in [self.config_path, *sorted(drop_ins)]
        ]
        return [*files, (COMMAND_LINE, self.unit.flags if self.unit else {})]

    def _option(self, *names: str) -> list[tuple[str, str]]:
        """Every place that sets an option, with its value; the last one wins."""
        return [
            (where, str(values[name]))
            for where, values in self._option_sources
            for name in names
            if name in values
        ]

    def _value(self, *names: str) -> str:
        return "".join(value for _, value in self._option(*names)[-1:])

    @property
    def serves_pods(self) -> bool:
        """False where it hands its pods to another engine."""
        uses_docker = bool(self._option("docker")) and self._value("docker").lower() not in YAML_FALSE
        return not uses_docker and not self._value("container-runtime-endpoint")

    @cached_property
    def data_dir(self) -> str:
        variable = self.unit.environment.get("K3S_DATA_DIR") if self.unit else None
        return posixpath.normpath(posixpath.join("/", self._value("data-dir", "d") or variable or DATA_DIR))

    def _path(self, name: str) -> str:
        return f"{self.data_dir}/agent/etc/containerd/{name}"

    @property
    def config_inputs(self) -> list[str]:
        return [
            *(path for path, _ in self._option_sources[:-1]),
            f"{self.config_path}.d",
            self.drop_in,
            self.template_path,
            *(file.path for file in self._imports.files[1:]),
            posixpath.normpath(self._value("private-registry") or REGISTRIES),
        ]

    @property
    def is_server(self) -> bool:
        return self.unit is not None and self.unit.verb != "agent" and self.unit_name != UNITS[1]

    @property
    def has_no_peer(self) -> bool:
        variables = self.unit.environment if self.unit else {}
        is_shared = self._option(*SHARED_STORE) or any(name in variables for name in SHARED_STORE)
        return not is_shared and self.snapshot.changed_at(f"{self.data_dir}/{ETCD}") is None

    def restart_notices(self) -> list[Edit]:
        pause = kubernetes.api_pause(self.snapshot, self.unit_name, self.has_no_peer)
        stays_default = (
            self._value("default-runtime") == NVIDIA and self.settings.default_runtime is not False
        )
        return [Notice(pause)] * self.is_server + self._operator_notice() * stays_default

    def _operator_notice(self) -> list[Edit]:
        binary = self.detected.get(NVIDIA, "")
        text = (
            f"k3s does not start without its default runtime, and {binary} goes away with the GPU Operator. "
            "Apply gpu_default_runtime=false before you remove the Operator."
        )
        return [Notice(text)] if posixpath.dirname(binary) == toolkit.OPERATOR_FOLDER else []

    @property
    def socket(self) -> str:
        return SOCKET

    @property
    def log(self) -> str:
        return f"{self.data_dir}/agent/containerd/containerd.log"

    @cached_property
    def template_path(self) -> str:
        """The one that k3s reads, or would. A new v3 file would hide a v2 one without a word."""
        has_v2, has_v3 = (
            self.snapshot.text(self._path(name)) is not None for name in (V2_TEMPLATE, V3_TEMPLATE)
        )
        rendered_v3 = "io.containerd.cri.v1.runtime" in (self.snapshot.text(self._path(RENDERED)) or "")
        uses_v3 = self.release.reads_v3_template(if_unknown=has_v3 or rendered_v3) and (has_v3 or not has_v2)
        return self._path(V3_TEMPLATE if uses_v3 else V2_TEMPLATE)

    @cached_property
    def template(self) -> Template:
        parse = partial(Template.parse, base_version=3 if self.template_path.endswith(V3_TEMPLATE) else 2)
        if self.snapshot.text(self.template_path) is None:
            return parse(templates.render("k3s-base.tmpl"))
        return self.snapshot.parsed(self.template_path, parse)

    @property
    def source(self) -> str:
        has_template = self.snapshot.text(self.template_path) is not None
        return f"k3s's detection and {self.template_path}" if has_template else "k3s's detection"

    @cached_property
    def detected(self) -> dict[str, str]:
        if not self.snapshot.live and not toolkit.search(self.snapshot, self.search_path):
            return {NVIDIA: toolkit.PACKAGED_BINARY}  # Taken on trust, as everywhere in a tree of files.
        names = [NVIDIA, NVIDIA_CDI] if self.release.detects_cdi else [NVIDIA]
        return {
            name: path
            for name in names
            for folder in reversed(self.release.search_folders(self.search_path))
            if self.snapshot.program(path := f"{folder}/{toolkit.BINARIES[name]}").executable
        }

    @cached_property
    def _imports(self) -> Config:
        """The drop-ins that newer releases import, where the Operator writes its own."""
        path = self._path(RENDERED)
        has_imports = re.search(r"(?m)^[ \t]*imports\s*=", self.snapshot.text(path) or "")
        imported = load_files(self.snapshot, path)[1:] if has_imports else []
        return Config([ConfigFile(path, {"version": self.template.version}), *imported], Version("2.3"))

    @property
    def _imported(self) -> dict[str, str]:
        runtimes = toml.table_at(self._imports.cri, RUNTIMES)
        return {name: binary for name, runtime in runtimes.items() if (binary := binary_of(runtime))}

    @property
    def handlers(self) -> Mapping[str, str]:
        detected = self.detected if self.template.lists_detected else {}
        return {**self.template.our_handlers, **self.template.users_handlers, **detected, **self._imported}

    @property
    def default_handler(self) -> str:
        if imported := toml.lookup(self._imports.cri, DEFAULT_NAME):
            return str(imported)
        option = self._value("default-runtime") if self.template.follows_default_runtime else ""
        return self.template.fixed_default or (self.release.has_default_runtime and option) or "runc"

    def set_handlers(self, binaries: Mapping[str, str]) -> list[Edit]:
        template, path = self.template, self.template_path
        if theirs := [name for name in binaries if name in template.users_handlers or name in self._imported]:
            where = path if theirs[0] in template.users_handlers else f"the drop-ins beside {path}"
            raise NoCureError(f"In {where}, set BinaryName of {theirs[0]} to {binaries[theirs[0]]}.")
        if template.extends_base and not self.release.has_base_template:
            raise NoCureError(f"k3s {self.release.version} has no base template to extend. Upgrade k3s.")
        if not template.extends_base and "runc" not in template.users_handlers:
            raise NoCureError(
                f"{path} neither extends k3s's base nor declares runc. "
                'Begin it with {{ template "base" . }} and keep only your additions.'
            )
        body = templates.render(
            "k3s-handlers.tmpl",
            handlers=dict(sorted({**template.our_handlers, **binaries}.items())),
            runtimes=runtimes_key(template.version),
            guarded=template.lists_detected,
            systemd_cgroup=template.systemd_cgroup,
        )
        return [SetBlock(path, body, seed=templates.render("k3s-base.tmpl"))]

    def set_default(self, handler: str | None) -> list[Edit]:
        if toml.lookup(self._imports.cri, DEFAULT_NAME):
            path = self._imports.layer_for(DEFAULT_NAME).file.path
            if path.endswith("/" + OPERATOR_DROP_IN):
                raise default_belongs_to_operator(path, handler)
            raise NoCureError(f"{path} decides the default; set default_runtime_name there.")
        if self.template.fixed_default or not self.template.follows_default_runtime:
            raise NoCureError(f"{self.template_path} decides the default; set default_runtime_name there.")
        places = [where for where, _ in self._option("default-runtime") if where != self.drop_in]
        if handler is None:
            values = dict(self._option("default-runtime"))
            if places and values[places[-1]].startswith(NVIDIA):
                raise NoCureError(
                    f"Remove default-runtime from {places[-1]}: k3s has no value that unsets it."
                )
            return [SetText(self.drop_in, None)]
        if not self.release.has_default_runtime:
            raise NoCureError(f"k3s {self.release.version} has no default-runtime option. Upgrade k3s.")
        if (
            places
            and places[-1] != self.config_path
            and (places[-1] == COMMAND_LINE or places[-1] > self.drop_in)
        ):
            raise NoCureError(
                f"default-runtime is set in {places[-1]}, which beats a drop-in; change it there."
            )
        if handler not in self.detected:
            folders = ", ".join(self.release.search_folders(self.search_path))
            raise NoCureError(
                f"k3s would not start: its default must be a runtime that it finds itself, in {folders}. "
                "Install the toolkit in one of those."
            )
        if self.template.declared_twice([], has_default=True) != self.template.declared_twice([], False):
            raise NoCureError(
                f"With a default runtime, k3s's base declares the containerd table, as {self.template_path} "
                "does. Set default_runtime_name in that table."
            )
        return [SetText(self.drop_in, templates.render("k3s-default-runtime.yaml")), *self._operator_notice()]

    def declared_twice(self) -> list[str]:
        return self.template.declared_twice(list(self.detected), bool(self._value("default-runtime")))

    def restart_hazards(self) -> list[str]:
        hazards = [f"{self.template_path} would declare {table} twice" for table in self.declared_twice()]
        for where, name in self._option("default-runtime")[-1:]:
            is_going = where == self.drop_in and self.settings.default_runtime is False
            if name in (NVIDIA, NVIDIA_CDI) and name not in self.detected and not is_going:
                hazards.append(f"{where} makes {name} the default, and k3s does not start without finding it")
        if self.live and self.snapshot.is_absent(self._path(RENDERED)):
            hazards.append(f"its settings give the data-dir {self.data_dir}, which it is not running on")
        return hazards
