"""CRI-O's effective configuration: crio.conf, every file under its drop-in directory, and then its flags."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from gpunode.errors import BadFileError, LimitError
from gpunode.formats import toml
from gpunode.model.engine import is_nvidia
from gpunode.model.snapshot.model import Snapshot
from gpunode.onhost import encoding

CONFIG = "/etc/crio/crio.conf"
CONFIG_DIRECTORY = "/etc/crio/crio.conf.d"

OPTIONS = ("config", "config-dir", "listen", "default-runtime", "runtimes", "conmon")
SHORT_FLAGS = {"config": "c", "config-dir": "d"}
VARIABLES = {option: "CONTAINER_" + option.upper().replace("-", "_") for option in OPTIONS}
_HANDLER_FIELDS = ("runtime_path", "runtime_root", "runtime_type")

RUNTIME = ("crio", "runtime")
RUNTIMES = (*RUNTIME, "runtimes")
DEFAULT = (*RUNTIME, "default_runtime")
CONMON = (*RUNTIME, "conmon")
CGROUP_MANAGER = (*RUNTIME, "cgroup_manager")
LISTEN = ("crio", "api", "listen")

_RUNTIME_SWITCHES = (
    "add_inheritable_capabilities",
    "device_ownership_from_security_context",
    "drop_infra_ctr",
    "log_to_journald",
    "no_pivot",
    "read_only",
    "selinux",
)
# Tables before their keys. On a live host, CRI-O itself checks the rest before it is restarted.
_TYPES: dict[toml.Key, type] = {
    **dict.fromkeys((("crio",), RUNTIME, RUNTIMES, LISTEN[:-1]), dict),
    **dict.fromkeys((DEFAULT, CONMON, CGROUP_MANAGER, LISTEN), str),
    **{(*RUNTIME, name): bool for name in _RUNTIME_SWITCHES},
}
_HANDLER_TYPES: dict[str, type] = {
    **dict.fromkeys(("runtime_path", "runtime_type", "runtime_root", "monitor_path", "monitor_cgroup"), str),
    **dict.fromkeys(("allowed_annotations", "monitor_env"), list),
    **dict.fromkeys(("privileged_without_host_devices", "inherit_default_runtime"), bool),
}
_TYPE_NAMES = {dict: "a table", str: "a string", bool: "true or false, unquoted", list: "a list of strings"}

MAX_FILES = 256
# Under conmon, and under conmon-rs. The third type, vm, has no OCI runtime for the toolkit to wrap.
OCI_TYPES = ("oci", "pod")


def type_of(entry: toml.Table) -> str:
    return str(entry.get("runtime_type") or "oci")


@dataclass(frozen=True)
class Launch:
    """CRI-O's flags and variables. A flag beats its variable, and both beat every file."""

    flags: Mapping[str, str]
    environment: Mapping[str, str]
    directory: str = "/"

    def get(self, option: str) -> str | None:
        repeated = ",".join(self.flags.get(option + "+", "").split()) or None
        given = (self.flags.get(option), repeated, self.flags.get(SHORT_FLAGS.get(option, "")))
        variable = self.environment.get(VARIABLES[option])
        return next((value for value in (*given, variable) if value is not None), None)

    def name_of(self, option: str) -> str:
        return f"--{option}" if {option, option + "+"} & set(self.flags) else VARIABLES[option]

    def path(self, option: str, usual: str) -> str:
        """Return the path that an option names, or "" if CRI-O was told to read none."""
        given = self.get(option)
        return usual if given is None else given and posixpath.normpath(posixpath.join(self.directory, given))

    @property
    def as_flags(self) -> list[str]:
        paths = {option: self.path(option, "") for option in SHORT_FLAGS}
        return [
            f"--{option}={paths.get(option, value)}"
            for option in OPTIONS
            if (value := self.get(option)) is not None
        ]

    @property
    def handlers(self) -> dict[str, toml.Table]:
        entries = (entry.strip().split(":") for entry in (self.get("runtimes") or "").split(",") if entry)
        return {name: dict(zip(_HANDLER_FIELDS, fields, strict=False)) for name, *fields in entries}


@dataclass(frozen=True)
class ConfigFile:
    path: str
    data: toml.Table

    def spelled(self, key: toml.Key) -> toml.Key:
        """Return `key` as this file writes it. CRI-O takes any case, except in a handler's name."""
        found: toml.Key = ()
        for part in key:
            table = toml.table_at(self.data, found)
            is_exact = part in table or key[: len(found)] == RUNTIMES
            found += (part if is_exact else next((name for name in table if name.lower() == part), part),)
        return found

    def get(self, key: toml.Key) -> Any:
        return toml.lookup(self.data, self.spelled(key))

    @property
    def handlers(self) -> dict[str, toml.Table]:
        return {
            name: {key.lower(): value for key, value in entry.items()}
            for name, entry in (self.get(RUNTIMES) or {}).items()
        }


def load_file(snapshot: Snapshot, path: str, release: Version | None) -> ConfigFile:
    """Parse a file, or raise `BadFileError` if CRI-O would reject its encoding or a value's type."""
    file, text = ConfigFile(path, snapshot.parsed(path, toml.parse)), snapshot.text(path) or ""
    if line := encoding.line_not_utf_8(text):
        reason = "CRI-O rejects a byte that is not UTF-8, even in a comment; save it as UTF-8"
        raise BadFileError(reason, line, path)
    if encoding.mark_of(text) and release and release < Version("1.28"):
        raise BadFileError(f"CRI-O {release} rejects a byte-order mark; save it without one", 1, path)
    for key, kind in _TYPES.items():
        _check_type(file, key, kind)
    for name in file.get(RUNTIMES) or {}:
        _check_type(file, (*RUNTIMES, name), dict)
        for option, kind in _HANDLER_TYPES.items():
            _check_type(file, (*RUNTIMES, name, option), kind)
    return file


def _check_type(file: ConfigFile, key: toml.Key, kind: type) -> None:
    value = file.get(key)
    items = value if isinstance(value, list) else []
    if value is not None and not (isinstance(value, kind) and all(isinstance(item, str) for item in items)):
        reason = f"CRI-O rejects it: {toml.dotted(file.spelled(key))} should be {_TYPE_NAMES[kind]}"
        raise BadFileError(reason, path=file.path)


class Config:
    """CRI-O's files and flags, merged. `release` is unknown for a tree of files."""

    def __init__(self, snapshot: Snapshot, launch: Launch, release: Version | None) -> None:
        self.launch = launch
        self.path = launch.path("config", CONFIG)
        self.directory = launch.path("config-dir", CONFIG_DIRECTORY)
        self.directories: list[str] = []
        paths = [self.path] if self.path and not snapshot.is_absent(self.path) else []
        paths += self._walk(snapshot, self.directory) if self.directory else []
        if len(paths) > MAX_FILES:
            raise LimitError(f"more than {MAX_FILES} files, which is gpunode's limit", path=self.directory)
        self.files = [load_file(snapshot, path, release) for path in paths]
        # A later table replaces the whole of an earlier one: no key of it is kept.
        self.declared = {name: entry for file in self.files for name, entry in file.handlers.items()}
        self.declared.update(launch.handlers)
        has_only_runc = self.declared.keys() & {"crun", "runc"} == {"runc"}
        self.built_in = "runc" if (release < Version("1.31") if release else has_only_runc) else "crun"
        built_ins = [self.built_in] if release else ["crun", "runc"]
        self.entries: dict[str, toml.Table] = {**{name: {} for name in built_ins}, **self.declared}
        self.default = str(self.value(DEFAULT, "default-runtime") or self.built_in)

    def _walk(self, snapshot: Snapshot, directory: str) -> list[str]:
        """List a directory's files as CRI-O does: by name, whatever the suffix, and into subdirectories."""
        self.directories.append(directory)
        paths = []
        for path in snapshot.glob(directory + "/*"):
            if posixpath.dirname(path) != directory:
                continue
            is_absent, file = snapshot.is_absent(path), snapshot.files[path]
            is_directory = file.error == "not a regular file"
            if is_absent or (is_directory and file.link):
                raise BadFileError("CRI-O rejects a link here that leads to no file", path=path)
            paths += self._walk(snapshot, path) if is_directory else [path]
        return paths

    def setter_of(self, key: toml.Key) -> ConfigFile | None:
        return next((file for file in reversed(self.files) if file.get(key) is not None), None)

    def value(self, key: toml.Key, option: str = "") -> Any:
        given, file = self.launch.get(option) if option else None, self.setter_of(key)
        return file.get(key) if given is None and file else given

    def beats(self, path: str, other_path: str) -> bool:
        """Return whether the drop-in at `path` is read no earlier than `other_path`."""
        return other_path == self.path or path.split("/") >= other_path.split("/")

    @property
    def plain_default(self) -> str | None:
        """The last default that was named, leaving out the toolkit's."""
        named = [*(file.get(DEFAULT) for file in self.files), self.default]
        return next((name for name in reversed(named) if name in self.entries and not is_nvidia(name)), None)

    def entry(self, handler: str) -> toml.Table:
        """Return a handler's table as CRI-O completes it, or an empty table for an unknown handler."""
        entry = dict(self.entries.get(handler, {}))
        if entry.get("inherit_default_runtime"):
            default = self.entries.get(self.default, {})
            for key in ("runtime_path", "runtime_type", "runtime_root"):
                entry[key] = default.get(key, "")
        if (conmon := self.value(CONMON, "conmon")) and type_of(entry) == "oci":
            entry["monitor_path"] = conmon
        return entry

    @property
    def model(self) -> str:
        """The handler that nvidia should be like: the default, unless that is of another kind, as Kata is."""
        names = [self.plain_default or "", *(name for name in ("crun", "runc") if name in self.declared)]
        fit = (name for name in names if name in self.entries and type_of(self.entry(name)) in OCI_TYPES)
        return next(fit, self.built_in)
