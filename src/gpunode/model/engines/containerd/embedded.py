"""A containerd that a Kubernetes distribution runs on a file of its own making."""

import posixpath
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from gpunode.errors import BadFileError
from gpunode.formats import toml
from gpunode.model.edits import Edit, NoSafeFixError, SetToml
from gpunode.model.engine import OPERATOR_DROP_IN, Engine, default_belongs_to_operator, is_nvidia
from gpunode.model.engines.containerd.config import Config, ConfigFile
from gpunode.model.engines.containerd.engine import DEFAULT_NAME, RUNTIMES, Containerd, binary_of
from gpunode.model.engines.containerd.mistakes import quoted_booleans
from gpunode.model.operator.state import Operator
from gpunode.model.snapshot.model import File, Process, Snapshot
from gpunode.onhost import encoding

# The second is the name that k0s's guide has the Operator use.
OPERATOR_DROP_INS = (OPERATOR_DROP_IN, "nvidia.toml")


def with_texts(snapshot: Snapshot, texts: Mapping[str, str | None]) -> Snapshot:
    files = {path: File(content=text and encoding.to_wire(text)) for path, text in texts.items()}
    return snapshot.model_copy(update={"files": {**snapshot.files, **files}})


class Embedded(Engine):
    """An engine whose `containerd` edits files as the daemon sees them, and `place` moves each edit."""

    @property
    @abstractmethod
    def containerd(self) -> Containerd: ...

    @abstractmethod
    def place(self, edit: SetToml) -> list[Edit]:
        """Move an edit to the distribution's input. Raise `NoSafeFixError` for a file that it generates."""

    @property
    @abstractmethod
    def generated(self) -> str | None:
        """The file that the distribution writes anew at each start."""

    @cached_property
    def process(self) -> Process | None:
        """Its containerd, from the standalone engine's reads: a second search would list each twice."""
        running = (process for process in self.snapshot.processes if process.name == Containerd.name)
        ours = (process for process in running if self.unit and process.unit == self.unit_name)
        return next((process for process in ours if process.flags.get("config")), None)

    def started_on(self, config: str) -> Process:
        """Return its containerd process as the next start would run it."""
        program, directory = (self.process.program, self.process.directory) if self.process else ("", "/")
        flags = {"config": config}
        return Process(
            pid=0, name=Containerd.name, program=program, directory=directory, unit="", flags=flags
        )

    @property
    def source(self) -> str:
        return self.containerd.source

    @cached_property
    def config(self) -> Config:
        """The config, checked for plain UTF-8: 2.x takes nothing else, and gets the bytes unchanged."""
        config = self.containerd.config
        for file in config.files if config.merges_deeply else []:
            text = self.containerd.snapshot.text(file.path) or ""
            cause, line = "a byte that is not UTF-8", encoding.line_not_utf_8(text)
            if encoding.mark_of(text):
                cause, line = "a byte-order mark", 1
            if line:
                reason = f"containerd 2 does not start with {cause}; save it as plain UTF-8"
                raise BadFileError(reason, line, file.path)
        return config

    @property
    def handlers(self) -> Mapping[str, str]:
        _ = self.config
        return self.containerd.handlers

    @property
    def default_handler(self) -> str:
        return self.containerd.default_handler

    @property
    def defaults_to_toolkit(self) -> bool:
        return self.containerd.defaults_to_toolkit

    def set_shim(self, handler: str) -> list[Edit]:
        return self.placed(self.containerd.set_shim(handler))

    def set_handlers(self, binaries: Mapping[str, str]) -> list[Edit]:
        return self.placed(self.containerd.set_handlers(binaries))

    def set_default(self, handler: str | None) -> list[Edit]:
        theirs, deciding = self._operator_drop_ins, self.containerd.config.layer_for(DEFAULT_NAME).file.path
        # A default of ours would outlast the Operator's handler, and CRI does not load without it.
        if theirs and (handler or deciding in theirs):
            raise default_belongs_to_operator(theirs[-1], handler)
        return self.placed(self.containerd.set_default(handler))

    def set_values(self, file: ConfigFile, values: Mapping[toml.Key, Any]) -> list[Edit]:
        """Return the edits that fix a mistake in a file. A file that is not loaded yet needs no restart."""
        edits = self.placed([self.containerd.edit(file, values)])
        return edits if self.live and file.path in self.waiting_inputs else [*edits, *self.activate({})]

    def restart_hazards(self) -> list[str]:
        """Return why a restart may fail.

        An apply unquotes booleans, but a revert puts the quotes back unvalidated.
        """
        config = self.containerd.config
        quoted = [
            f"{file.path} would have a boolean in quotes"
            for file in (config.files if self.snapshot.undo else [])
            if any("options" not in key for key in quoted_booleans(config, file))
        ]
        return [*quoted, *self.containerd.restart_hazards()]

    @cached_property
    def _operator_drop_ins(self) -> list[str]:
        if Operator(self.snapshot, [self]).in_state("left over"):
            return []
        return [
            layer.file.path
            for layer in self.containerd.config.layers
            if posixpath.basename(layer.file.path) in OPERATOR_DROP_INS
            and any(
                is_nvidia(name) and "/toolkit/" in binary_of(runtime)
                for name, runtime in toml.table_at(layer.table, RUNTIMES).items()
            )
        ]

    def placed(self, edits: list[Edit]) -> list[Edit]:
        """Move edits to the distribution's inputs. Raise `NoSafeFixError` for a file of the Operator's."""
        placed: list[Edit] = []
        for edit in edits:
            if isinstance(edit, SetToml) and edit.path in self._operator_drop_ins:
                raise NoSafeFixError(
                    f"The GPU Operator writes {edit.path}, so gpunode does not edit it. Check "
                    "toolkit.installDir in the Operator's chart, and restart its toolkit pod. If the "
                    "Operator is gone, remove that file instead."
                )
            placed += self.place(edit) if isinstance(edit, SetToml) else [edit]
        return placed
