"""CRI-O's flags and variables. A flag beats its variable, and both beat every file."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

from gpunode.formats import toml

CONFIG = "/etc/crio/crio.conf"
CONFIG_DIRECTORY = "/etc/crio/crio.conf.d"

OPTIONS = ("config", "config-dir", "listen", "default-runtime", "runtimes", "conmon")
SHORT_FLAGS = {"config": "c", "config-dir": "d"}
VARIABLES = {option: "CONTAINER_" + option.upper().replace("-", "_") for option in OPTIONS}
_HANDLER_FIELDS = ("runtime_path", "runtime_root", "runtime_type")


@dataclass(frozen=True)
class Launch:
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
