"""CRI-O's effective configuration: crio.conf, every file under its drop-in directory, and then its flags."""

import posixpath
from typing import Any

from packaging.version import Version

from gpunode.errors import BadFileError, LimitError
from gpunode.formats import toml
from gpunode.model.engine import is_nvidia
from gpunode.model.engines.crio.file import CONMON, DEFAULT, ConfigFile, load_file
from gpunode.model.engines.crio.launch import CONFIG, CONFIG_DIRECTORY, Launch
from gpunode.model.snapshot.model import Snapshot

MAX_FILES = 256
# Under conmon, and under conmon-rs. The third type, vm, has no OCI runtime for the toolkit to wrap.
OCI_TYPES = ("oci", "pod")


def type_of(entry: toml.Table) -> str:
    return str(entry.get("runtime_type") or "oci")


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
    def default(self) -> str:
        return str(self.value(DEFAULT, "default-runtime") or self.built_in)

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
