"""The options that k3s or RKE2 will start with, from its files, flags and environment."""

import posixpath
from collections.abc import Mapping
from functools import cached_property

from gpunode.formats import yaml
from gpunode.model.snapshot.model import Snapshot, Unit
from gpunode.model.snapshot.reads import Path

DROP_IN = "zz-gpunode.yaml"  # The last name wins.
COMMAND_LINE = "the service's command line"
_FALSE = ("false", "no", "n", "off", "0", "f")


def usual_config(program: str) -> str:
    return f"/etc/rancher/{program}/config.yaml"


def usual_registries(program: str) -> str:
    return f"/etc/rancher/{program}/registries.yaml"


def usual_data_dir(program: str) -> str:
    return f"/var/lib/rancher/{program}"


def config_files(config: str) -> tuple[Path, ...]:
    return tuple(("file", config + ending) for ending in ("", ".d/*.yaml", ".d/*.yml", ".d/" + DROP_IN))


class Options:
    def __init__(self, snapshot: Snapshot, program: str, unit: Unit | None) -> None:
        self.snapshot, self.program = snapshot, program
        self.flags, self._environment = (unit.flags, unit.environment) if unit else ({}, {})
        given = self.variable("CONFIG_FILE") or self.flags.get("config") or self.flags.get("c")
        self.path = posixpath.normpath(posixpath.join("/", given or usual_config(program)))
        self.drop_in = f"{self.path}.d/{DROP_IN}"

    def variable(self, ending: str) -> str | None:
        return self._environment.get(f"{self.program.upper()}_{ending}")

    @cached_property
    def files(self) -> dict[str, Mapping[str, object]]:
        patterns = (f"{self.path}.d/*.{ending}" for ending in ("yaml", "yml"))
        drop_ins = sorted(path for pattern in patterns for path in self.snapshot.glob(pattern))
        return {path: self.snapshot.parsed(path, yaml.parse_mapping) for path in [self.path, *drop_ins]}

    def places(self, *names: str) -> list[tuple[str, str]]:
        """Return each place that sets an option, with its value. The last wins, as does a list's last."""
        return [
            (where, str(value))
            for where, values in [*self.files.items(), (COMMAND_LINE, self.flags)]
            for name, given in values.items()
            if name.removesuffix("+") in names
            for value in (given[-1:] if isinstance(given, list) else [given])
        ]

    def value(self, *names: str) -> str:
        return "".join(value for _, value in self.places(*names)[-1:])

    def lists(self, name: str, entry: str) -> bool:
        """Return whether any place gives `entry` to an option that may be given many times."""
        return any(
            key.removesuffix("+") == name and entry in str(given)
            for values in [*self.files.values(), self.flags]
            for key, given in values.items()
        )

    def is_on(self, name: str) -> bool:
        return bool(self.places(name)) and self.value(name).lower() not in _FALSE

    @property
    def data_dir(self) -> str:
        given = self.value("data-dir", "d") or self.variable("DATA_DIR") or usual_data_dir(self.program)
        return posixpath.normpath(posixpath.join("/", given))

    @property
    def registries(self) -> str:
        given = self.value("private-registry") or usual_registries(self.program)
        return posixpath.normpath(posixpath.join("/", given))

    @property
    def inputs(self) -> list[str]:
        return [*self.files, f"{self.path}.d", self.drop_in, self.registries]

    def beats_our_drop_in(self, where: str) -> bool:
        return where == COMMAND_LINE or (where != self.path and where > self.drop_in)
