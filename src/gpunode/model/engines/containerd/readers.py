"""Every containerd that may run a set of files, and where to write so that each reads the same change."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from packaging.version import Version

from gpunode.errors import BadFileError
from gpunode.formats import toml
from gpunode.model.edits import NoSafeFixError
from gpunode.model.engine import CRI_TABLES, RUNC_SHIM
from gpunode.model.engines.containerd import handlers, mistakes
from gpunode.model.engines.containerd.config import RUNTIMES, Config, ConfigFile
from gpunode.model.engines.containerd.deprecated import DEFAULT_TABLE
from gpunode.model.engines.containerd.handlers import Values

# One release for each generation after 1.x that reads the files differently.
GENERATIONS = {Version("2.1"): "2.0 to 2.2", Version("2.3"): "2.3"}
_BUILT_IN: Values = {(*RUNTIMES, "runc", "runtime_type"): RUNC_SHIM}

Placed = dict[str, dict[toml.Key, Any]]  # By file, with whole keys.


def readers_of_tree(oldest: Config) -> list[Config]:
    """Return the containerds that may run a tree, oldest first, less any that refuse or misread it."""
    later = (Config(oldest.files, release) for release in GENERATIONS if release > oldest.release)
    honouring = [] if oldest.knows_release else [reader for reader in later if _honours(reader, oldest)]
    has_short_names = any(mistakes.short_names(file, "plugins") for file in oldest.files)
    is_refused = has_short_names and oldest.dialect >= 2 and not oldest.merges_deeply
    return honouring if is_refused and honouring else [oldest, *honouring]


def _honours(reader: Config, oldest: Config) -> bool:
    try:
        mistakes.check_loads(reader)
    except BadFileError:
        return False
    is_for_1x_only = oldest.dialect == 1 and oldest.layers and not reader.layers
    return not is_for_1x_only and not reader.file_read_by_chance


def place(readers: list[Config], handler: str, change: Callable[[Config], Values]) -> Placed:
    """Return where to write a change. Raise `NoSafeFixError` unless every reader gets just that change."""
    # A reader may also get other values for `handler`, which were written for another reader.
    first, *others = readers
    if file := first.file_read_by_chance:
        raise NoSafeFixError(f"{by_chance(file)} Keep only one of the two tables.")
    placed: Placed = {first.root.path: {("version",): first.dialect}} if first.is_blank else {}
    _add(placed, first, change(first))
    for reader in others:
        if not _holds(then := _after(placed, reader), change(reader)):
            _add(placed, then, change(reader))
    for reader in readers if others else []:
        if not _is_right(reader, _after(placed, reader), handler, change(reader)):
            raise _no_edit_for_all(readers)
    return placed


def by_chance(file: ConfigFile) -> str:
    tables = " and ".join(f"[{toml.dotted(CRI_TABLES[dialect])}]" for dialect in (1, 2))
    return f"{file.path} has both {tables}, and this containerd picks one of them at random at each start."


def _add(placed: Placed, reader: Config, values: Values) -> None:
    """Add values to `placed`. A new handler goes into one file; any other value goes where it wins."""
    if not values:
        return
    last = list(values)[-1]
    is_new_handler = last[:2] == RUNTIMES and last[2] not in handlers.runtimes_of(reader)
    for key, value in values.items():
        layer = reader.layer_for(last if is_new_handler else key)
        placed.setdefault(layer.file.path, {})[(*layer.key, *key)] = value


def _after(placed: Placed, reader: Config) -> Config:
    files = [
        replace(file, data=toml.with_values(file.data, placed.get(file.path, {}))) for file in reader.files
    ]
    return Config(files, reader.release)


def _holds(reader: Config, values: Values) -> bool:
    return all(toml.same(toml.lookup(reader.cri, key), value) for key, value in values.items())


def _is_right(now: Config, then: Config, handler: str, values: Values) -> bool:
    def rest(reader: Config) -> Values:
        leaves = (leaf for leaf in toml.leaves(reader.cri) if leaf[0][:3] != (*RUNTIMES, handler))
        read = (leaf for leaf in leaves if not reader.merges_deeply or leaf[0][:2] != DEFAULT_TABLE)
        return {**_BUILT_IN, **dict(read), **values}

    def driver(reader: Config, runtime: toml.Table | None) -> bool:
        return bool(handlers.systemd_cgroup(reader, runtime))

    # What is written for another reader may add to the handler, but not give it a stray cgroup driver.
    model = handlers.model_of(now)
    old, new = (handlers.runtimes_of(reader).get(handler) for reader in (now, then))
    is_settled = new is None or any(key[-1].lower() == "systemdcgroup" for key in values)
    has_driver = is_settled or driver(then, new) in (driver(now, model), driver(now, old or model))
    return _holds(then, values) and rest(now) == rest(then) and has_driver and not then.file_read_by_chance


def _no_edit_for_all(readers: list[Config]) -> NoSafeFixError:
    first, last = readers[0], readers[-1]
    opening = (
        "A tree of files does not show which containerd version will read it, and no edit is right for all "
        "versions"
    )
    for layer in first.ignored_layers(with_any_setting=True):
        if layer.dialect == 2 and any(read.file is layer.file and read.dialect == 2 for read in last.layers):
            remedy = (
                f"Rename its containerd tables to [{toml.dotted(CRI_TABLES[3])}.containerd…]"
                if layer.file.version > 2 or first.root.version > 2
                else f"Put version = 2 at the top of {first.root.path}"
            )
            return NoSafeFixError(
                f"{opening}: {GENERATIONS[last.release]} reads [{toml.dotted(layer.key)}] in "
                f"{layer.file.path}, and earlier ones ignore it. {remedy}, so that all read it."
            )
    paths = dict.fromkeys(layer.file.path for reader in readers for layer in reader.layers)
    return NoSafeFixError(
        f"{opening}: they take different runtimes from {' and '.join(paths)}. "
        "Keep the CRI settings in one file and one config version, or run gpunode on the live host."
    )
