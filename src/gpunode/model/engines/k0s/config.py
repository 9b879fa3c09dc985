"""The configuration that k0s makes of its defaults and the drop-ins, while it manages the root file."""

import posixpath
import re
from functools import cached_property

from packaging.version import Version

from gpunode.formats import templates, toml
from gpunode.model.engine import CRI_TABLES, RUNC_SHIM
from gpunode.model.engines.containerd.config import Config, ConfigFile, Layer, load_files, merged
from gpunode.model.engines.containerd.embedded import with_texts
from gpunode.model.engines.containerd.engine import RUNTIMES, Containerd
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Process, Snapshot

ROOT = "/etc/k0s/containerd.toml"
DIRECTORY = "/etc/k0s/containerd.d"
DROP_INS = f"{DIRECTORY}/*.toml"
# Early in the order, so that a drop-in that the GPU Operator adds later wins.
OUR_DROP_IN = f"{DIRECTORY}/50-gpunode.toml"
MERGED = "/run/k0s/containerd-cri.toml"  # Where k0s before 1.36 puts the CRI table.
MARKER = "# k0s_managed=true"
FIRST_WITH_V3 = Version("1.36")


def is_managed(root: str | None, release: Version | None) -> bool:
    if root is None:
        return True
    lines = [line.removesuffix("\r") for line in root.split("\n")]
    return MARKER in (lines[:1] if release and release >= FIRST_WITH_V3 else lines)


def version_in(text: str) -> int | None:
    """Return the config version of a generated file, which k0s replaces whether it parses or not."""
    found = re.search(r"(?m)^[ \t]*version[ \t]*=[ \t]*([23])\b", text)
    return int(found[1]) if found else None


def dialects_of(file: ConfigFile) -> set[int]:
    """Return the dialects in which the file says anything about the runtimes."""
    return {dialect for dialect in CRI_TABLES if "containerd" in Layer(file, dialect).table}


def rejection(file: ConfigFile, dialect: int) -> str | None:
    """Return why k0s, or its containerd, does not start with this drop-in."""
    if file.version and file.version != dialect and 3 in (dialect, min(file.version, 3)):
        return f"has version = {file.version}"
    if dialect == 3 and Layer(file, 2).exists:
        return f"has a [{toml.dotted(CRI_TABLES[2])}] table"
    return None


def seed(dialect: int, folder: str | None) -> str:
    return templates.render("k0s-drop-in.toml", folder, version=dialect)


class _Merged(Config):
    """The drop-ins as k0s merges them: key by key, also for a containerd that would keep only the last."""

    def __init__(self, files: list[ConfigFile], release: Version | None, dialect: int) -> None:
        super().__init__(files, release or Version("2.3" if dialect == 3 else "1.7"))
        self.dialect, self.is_blank = dialect, False
        self.layers = [layer for file in files if (layer := Layer(file, dialect)).exists]
        self._for_new_keys = Layer(ConfigFile(OUR_DROP_IN, {}), dialect)
        nested = [layer for layer in self.layers[1:] if posixpath.dirname(layer.file.path) != DIRECTORY]
        if nested and dialect == 2:
            # What a drop-in imports is left to containerd 1.7, where it replaces all that k0s merged.
            self.layers, self._for_new_keys = nested[-1:], nested[-1]
        self.cri = merged([layer.table for layer in self.layers])

    def layer_for(self, key: toml.Key) -> Layer:
        theirs = [layer for layer in self.layers if layer.file.path != ROOT]
        defining = [layer for layer in theirs if toml.lookup(layer.table, key) is not None]
        return defining[-1] if defining else self._for_new_keys


class ManagedContainerd(Containerd):
    def __init__(self, snapshot: Snapshot, settings: Settings, process: Process, dialect: int) -> None:
        runc = toml.dotted((*CRI_TABLES[dialect], *RUNTIMES, "runc"))
        root = f'version = {dialect}\nimports = ["{DROP_INS}"]\n[{runc}]\nruntime_type = "{RUNC_SHIM}"\n'
        # A drop-in that was made by `config dump` imports the merged file, which adds nothing.
        super().__init__(with_texts(snapshot, {ROOT: root, MERGED: ""}), settings, "", process)
        self._dialect = dialect

    @cached_property
    def config(self) -> Config:
        files = [file for file in load_files(self.snapshot, ROOT) if file.path != MERGED]
        release = self.snapshot.version_of(self.program)
        is_replaced = release is not None and (release.major >= 2) != (self._dialect == 3)
        return _Merged(files, None if is_replaced else release, self._dialect)
