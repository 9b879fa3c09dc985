"""A standalone containerd, as under a kubelet, and the edits of its files. That of k3s is in `k3s/`."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from gpunode.formats import templates, toml
from gpunode.model.edits import Edit, NoSafeFixError, SetToml
from gpunode.model.engine import (
    NVIDIA,
    OPERATOR_DROP_IN,
    default_belongs_to_operator,
    is_nvidia,
    runtimes_key,
)
from gpunode.model.engines.containerd import handlers, mistakes, readers
from gpunode.model.engines.containerd.config import RUNTIMES, Config, ConfigFile
from gpunode.model.engines.containerd.handlers import DEFAULT_NAME, Values, binary_of
from gpunode.model.engines.containerd.state import CONFIG, IMPORTS, KEY_MISPLACED, ContainerdState

__all__ = ["CONFIG", "DEFAULT_NAME", "IMPORTS", "RUNTIMES", "Containerd", "binary_of"]


class Containerd(ContainerdState):
    @property
    def containerd(self) -> "Containerd":
        """Itself, so that it can be asked in the same way as an `Embedded`."""
        return self

    def edit(self, file: ConfigFile, values: Mapping[toml.Key, Any]) -> SetToml:
        # A file is validated with its imports as they were. A restart validates them all once more.
        validator = () if self._refused_imports - {file.path} else self._check("{}")
        return SetToml(file.path, {**file.fixes, **values}, validator=validator)

    @cached_property
    def _refused_imports(self) -> set[str]:
        def is_refused(file: ConfigFile) -> bool:
            text = self.snapshot.text(file.path) or ""
            is_misencoded = self.config.merges_deeply and toml.as_plain_utf_8(text) != text
            return bool(is_misencoded or file.fixes or mistakes.quoted_booleans(self.config, file))

        return {file.path for file in self.config.files[1:] if is_refused(file)}

    def set_shim(self, handler: str) -> list[Edit]:
        return self._set(handler, partial(handlers.with_shim, handler))

    def set_cgroup_driver(self, handler: str, is_systemd: bool) -> list[Edit]:
        def change(reader: Config) -> Values:
            """Return the new values. In a tree, a reader whose runc has the other driver gets none."""
            of_runc = handlers.systemd_cgroup(reader, handlers.model_of(reader))
            if not self.snapshot.live and bool(of_runc) != is_systemd:
                return {}
            return handlers.with_cgroup_driver(handler, is_systemd, reader)

        return self._set(handler, change)

    def set_handlers(self, binaries: Mapping[str, str]) -> list[Edit]:
        return [edit for name, binary in binaries.items() for edit in self._set_handler(name, binary)]

    def _set_handler(self, name: str, binary: str) -> list[Edit]:
        if name not in self._runtimes and self.snapshot.text(self.config_path) is None:
            version = self.config.dialect
            seed = templates.render(
                "containerd-config.toml",
                self.settings.templates,
                version=version,
                runtimes=runtimes_key(version),
                binary=binary,
            )
            return [SetToml(self.config_path, {}, seed, self._check("{}"))]
        for reader in self.readers if name not in self.handlers else []:
            # Where only some readers have the handler, the others get its binary.
            theirs = handlers.binaries_of(reader).get(name, "")
            if self.locate(theirs) or (NVIDIA in theirs and not self.locate(binary)):
                binary = theirs
        return self._set(name, partial(handlers.with_binary, name, binary))

    def set_default(self, handler: str | None) -> list[Edit]:
        path, name = self.config.layer_for(DEFAULT_NAME).file.path, handler or "runc"
        has_old_table = handlers.legacy_default_of(self.config)
        if has_old_table and handler and not handlers.defaults_to_toolkit(self.config):
            raise NoSafeFixError(
                "The deprecated default_runtime table overrides default_runtime_name, so gpunode cannot "
                f"change the default. Remove that table from {self.source}."
            )
        if path.endswith("/" + OPERATOR_DROP_IN) and "/toolkit/" in self.handlers.get(NVIDIA, ""):
            raise default_belongs_to_operator(path, handler)
        edits = [] if handler else self._set(name, handlers.with_plain_default)
        if has_old_table and not handler and not is_nvidia(handlers.default_of(self.config)):
            return edits
        edits += self._set(name, lambda _: {DEFAULT_NAME: name})
        if handler and handler in self._runtimes and not self.has_shim(self.shim_of(handler)):
            edits += self.set_shim(handler)  # Even under gpu_only: a broken default would fail every pod.
        return edits + self._set(name, partial(handlers.ready_as_default, name))

    def _set(self, handler: str, change: Callable[[Config], Values]) -> list[Edit]:
        self._refuse_stray_version()
        placed = readers.place(self.readers, handler, change)
        files = {file.path: file for file in self.config.files}  # A file that is yet to be made is empty.
        return [self.edit(files.get(path) or ConfigFile(path, {}), values) for path, values in placed.items()]

    def _refuse_stray_version(self) -> None:
        """Raise if `version` is below a header: once it is moved up, tables of version 1 stop containerd."""
        root = self.config.root
        meant = mistakes.moving_up(root.data).get(("version",), 1)
        if meant >= 2 and not root.version and not self.config.is_blank:
            raise NoSafeFixError(
                f"{root.path} has its version below a header, so gpunode cannot tell which tables "
                f"containerd should read. Set gpu_fix={KEY_MISPLACED} to move the version to the top."
            )
