"""containerd's effective configuration: its root file and imports, merged as each version does it."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.version import Version

from gpunode.errors import BadFileError, LimitError
from gpunode.formats import toml
from gpunode.model.engine import CRI_TABLES
from gpunode.model.snapshot.model import Snapshot

NEWEST_CONFIG_VERSION = 4
MAX_FILES = 256
RUNTIMES = ("containerd", "runtimes")
_OF_PLUGINS = ("plugins", "disabled_plugins", "required_plugins")
_KEYS_TO_BINARY = (*RUNTIMES, "default_runtime_name", "runtime_type", "options")


@dataclass(frozen=True)
class ConfigFile:
    path: str
    data: toml.Table
    fixes: Mapping[toml.Key, Any] = field(default_factory=dict)  # In `data`, but not yet in the file.

    @property
    def version(self) -> int:
        """The config version that the file declares, or 0 if it declares none."""
        return int(self.data.get("version", 0))


@dataclass(frozen=True)
class Layer:
    """One file's CRI table."""

    file: ConfigFile
    dialect: int
    is_shadowed: bool = False  # Runtimes of a newer dialect replace all of its own.

    @property
    def key(self) -> toml.Key:
        return CRI_TABLES[self.dialect]

    @property
    def table(self) -> toml.Table:
        table = toml.table_at(self.file.data, self.key)
        return toml.with_values(table, {RUNTIMES: toml.REMOVED}) if self.is_shadowed else table

    @property
    def exists(self) -> bool:
        return toml.lookup(self.file.data, self.key) is not None


Fixer = Callable[[toml.Table], Mapping[toml.Key, Any]]


def _parse_as_1x(text: str) -> toml.Table:
    if re.search(r"\r(?!\n)", text):
        toml.parse_1_0(re.sub(r"\r\n?", "\n", text))
        raise LimitError("its lines end in CR alone, which containerd 1.x reads and gpunode does not")
    return toml.parse_1_0(text)


def _in_another_case(data: toml.Table, is_1x: bool) -> str | None:
    """Return a key that leads to a handler's binary, and that containerd reads though it has capitals."""
    for cri in (toml.table_at(data, key) for key in CRI_TABLES.values()):
        runtimes = [runtime for runtime in toml.table_at(cri, RUNTIMES).values() if isinstance(runtime, dict)]
        for key in (key for table in (cri, toml.table_at(cri, RUNTIMES[:1]), *runtimes) for key in table):
            # 2.x takes any case. 1.x takes only capitals throughout.
            if key.lower() in _KEYS_TO_BINARY and not key.islower() and (key.isupper() or not is_1x):
                return str(key)
    return None


def _load_file(snapshot: Snapshot, path: str, release: Version | None, fixer: Fixer | None) -> ConfigFile:
    is_1x = release is not None and release.major < 2
    data = snapshot.parsed(path, _parse_as_1x if is_1x else toml.parse)
    if odd := _in_another_case(data, is_1x):
        raise LimitError(f"it spells {odd.lower()} as {odd}, which gpunode does not follow", path=path)
    fixes = fixer(data) if fixer else {}
    data = toml.with_values(data, fixes) if fixes else data
    version = data.get("version", 0)
    if type(version) is not int or not 0 <= version <= NEWEST_CONFIG_VERSION:
        hint = "; take the quotes off" if isinstance(version, str) and version.isdigit() else ""
        reason = f"version should be 1 to {NEWEST_CONFIG_VERSION}, not {version!r}{hint}"
        raise BadFileError(reason, toml.line_of_key(snapshot.text(path) or "", ("version",)), path)
    for key in ("imports", "disabled_plugins", "required_plugins"):
        names = data.get(key, [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise BadFileError(f"{key} should be a list of strings", path=path)
    imports = data.get("imports", [])
    if len(imports) > MAX_FILES:
        raise LimitError(f"it has more than {MAX_FILES} imports, which is gpunode's limit", path=path)
    if any("\0" in name for name in imports):
        raise BadFileError("one of its imports holds a NUL, so it names no file", path=path)
    return ConfigFile(path, data, fixes)


def globs_from_working_directory(release: Version | None) -> bool:
    """Return whether this release globs imports from its working directory, not the importing file's."""
    return release is not None and (
        release < Version("1.6.29") or Version("1.7") <= release < Version("1.7.16")
    )


def load_files(
    snapshot: Snapshot,
    root: str,
    release: Version | None = None,
    working_directory: str = "/",
    fixer: Fixer | None = None,
) -> list[ConfigFile]:
    """Load the root file and its imports as containerd does: breadth first, each once, the last winning."""
    files: dict[str, ConfigFile] = {}
    pending = [root]
    while pending:
        path = pending.pop(0)
        if path in files:
            continue
        if len(files) == MAX_FILES:
            raise LimitError(f"it leads to more than {MAX_FILES} files, which is gpunode's limit", path=root)
        files[path] = _load_file(snapshot, path, release, fixer)
        for name in dict.fromkeys(files[path].data.get("imports", [])):
            from_working_directory = "*" in name and globs_from_working_directory(release)
            directory = working_directory if from_working_directory else posixpath.dirname(path)
            imported = snapshot.glob(posixpath.normpath(posixpath.join(directory, name)))
            if absent := [match for match in imported if snapshot.text(match) is None]:
                raise BadFileError(f"it imports {absent[0]}, which does not exist", path=path)
            pending = list(dict.fromkeys(pending + imported))
    return list(files.values())


def merged(tables: list[toml.Table]) -> toml.Table:
    result: toml.Table = {}
    for table in tables:
        for key, value in table.items():
            both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged([result[key], value]) if both_tables else value
    return result


class Config:
    """The files of one containerd, merged as its release merges them.

    With no `release`, as in a tree, the oldest that reads them is assumed: what wins on 1.x also wins on 2.x.
    """

    def __init__(self, files: list[ConfigFile], release: Version | None) -> None:
        self.files = files
        self.root = files[0]
        declared = [file.version for file in files if file.version]
        self.release = release or Version({3: "2.1", 4: "2.3"}.get(max(declared, default=0), "1.6"))
        self.knows_release = release is not None
        self.merges_deeply = self.release.major >= 2
        # Nothing depends on the version yet, so one can be declared.
        self.is_blank = not declared and not any(file.data.get(key) for file in files for key in _OF_PLUGINS)
        if self.is_blank:
            self.dialect = 3 if self.merges_deeply else 2
        elif not self.merges_deeply:
            self.dialect = 2 if declared and declared[-1] >= 2 else 1
        elif self.release < Version("2.3"):
            # The last version from 2 up holds for all the files; with none, they count as the newest.
            self.dialect = min([3, *(version for version in declared if version >= 2)][-1], 3)
        else:
            self.dialect = min(self.root.version, 3) or 1
        self.layers = [layer for layer in self._candidate_layers() if layer.exists]
        if not self.merges_deeply:
            self.layers = self.layers[-1:]  # On 1.x an import replaces the plugin's whole table.
        self.cri = merged([layer.table for layer in self.layers])

    def _candidate_layers(self) -> list[Layer]:
        if not self.merges_deeply:
            return [Layer(file, self.dialect) for file in self.files]
        if self.release >= Version("2.3"):
            return [layer for file in self.files for layer in _read_by_2x([file], file.version < 4)]
        return _read_by_2x(self.files, self.dialect < 3)

    @property
    def file_read_by_chance(self) -> ConfigFile | None:
        """A file with both older CRI tables, of which 2.x takes one by chance."""
        # 2.x migrates `plugins.cri` by giving it the name that a table of version 2 may have already.
        old = [layer.file for layer in self.layers if layer.dialect < 3]
        return next((file for file in old if old.count(file) > 1), None)

    def ignored_layers(self, with_any_setting: bool = False) -> list[Layer]:
        """Return the CRI tables that this containerd ignores, or whose runtimes it ignores."""
        used = {(layer.file.path, layer.dialect): layer for layer in self._candidate_layers()}

        def is_ignored(layer: Layer) -> bool:
            if as_read := used.get((layer.file.path, layer.dialect)):
                return as_read.table != layer.table
            return layer.exists if with_any_setting else bool({"containerd", "cni"} & {*layer.table})

        layers = (Layer(file, dialect) for file in self.files for dialect in CRI_TABLES)
        return list(filter(is_ignored, layers))

    def layer_for(self, key: toml.Key) -> Layer:
        """Return the layer in which a value for `key` wins. The key is relative to the CRI table."""
        if defining := [layer for layer in self.layers if toml.lookup(layer.table, key) is not None]:
            return defining[-1]
        # A drop-in often has another owner, so the root comes first wherever it counts.
        with_runtimes = [layer for layer in self.layers if toml.lookup(layer.table, RUNTIMES)]
        if self.merges_deeply:
            ours = [layer for layer in with_runtimes if layer.file is self.root]
            dialect = (ours or with_runtimes)[-1].dialect if with_runtimes else self.dialect
            if dialect < 3:  # Never both of the older dialects in one file.
                in_root = (layer.dialect for layer in self.layers if layer.file is self.root)
                dialect = next((older for older in in_root if older < 3), dialect)
            readable = Layer(self.root, dialect) in self._candidate_layers()
            return Layer(self.root, dialect if readable else self.dialect)
        return self.layers[-1] if self.layers else Layer(self.root, self.dialect)

    @property
    def cri_disabled(self) -> bool:
        names = {name for file in self.files for name in file.data.get("disabled_plugins", [])}
        if self.knows_release and not self.merges_deeply:
            return CRI_TABLES[self.dialect][1] in names
        return bool(names & {table[1] for table in CRI_TABLES.values()})

    def top_level(self, *keys: toml.Key) -> Any:
        values = [toml.lookup(file.data, key) for file in self.files for key in keys]
        return next((value for value in reversed(values) if value), None)


def _read_by_2x(files: list[ConfigFile], is_migrated: bool) -> list[Layer]:
    """Return the tables that 2.x reads, weakest first. It migrates only what is older than its version."""
    newest = [Layer(file, 3) for file in files]
    if not is_migrated:
        return newest
    is_shadowed = any(toml.lookup(layer.table, RUNTIMES) is not None for layer in newest)
    older = [
        Layer(file, dialect, is_shadowed)
        for file in files
        for dialect in ((1, 2) if file.version < 2 else (2,))
    ]
    return older + newest
