"""The device plugin's config file, read as the plugin reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpunode.errors import BadFileError, LimitError
from gpunode.formats.yaml import parse_mapping
from gpunode.rules.rule import NotCheckedError

SHARED = ".shared"


class BadConfigError(Exception):
    """A config that the plugin would refuse to start on. The message is a clause."""


@dataclass(frozen=True)
class Sharing:
    """Time-slicing or MPS. The plugin ignores `devices` and `rename`, and shares every device."""

    replicas: Mapping[str, int] = field(default_factory=dict)
    renames: bool = False
    refuses_several: bool = False

    def name_for(self, resource: str) -> str:
        return resource + SHARED if self.renames and resource in self.replicas else resource

    def refuses(self, name: str, count: int) -> bool:
        return self.refuses_several and count > 1 and name in map(self.name_for, self.replicas)


@dataclass(frozen=True)
class Config:
    strategies: tuple[str, ...] = ("envvar",)
    mig_strategy: str = "none"
    sharing: Sharing = Sharing()

    @property
    def uses_cdi(self) -> bool:
        return any(strategy.startswith("cdi-") for strategy in self.strategies)


def parse(text: str) -> Config:
    try:
        document = parse_mapping(text)
    except LimitError as error:
        raise NotCheckedError(f"the device plugin's config was not read: {error.reason}") from None
    except BadFileError as error:
        raise BadConfigError(f"it is {error}") from None
    if (version := _value(document, "version") or "v1") != "v1":
        raise BadConfigError(f"its version is {version}, and the plugin supports only v1")
    flags, sharing = _table(document, "flags"), _table(document, "sharing")
    # Unlike the variable, a string here is not split at its commas.
    given = _value(_table(flags, "plugin"), "deviceListStrategy") or "envvar"
    strategies = tuple(map(str, given)) if isinstance(given, list) else (str(given),)
    sliced, mps = (_sharing(sharing, key) for key in ("timeSlicing", "mps"))
    return Config(strategies, str(_value(flags, "migStrategy") or "none"), mps or sliced or Sharing())


def _value(table: Mapping[str, Any], key: str) -> Any:
    """Look a key up without regard to case, as Go does for the fields of a struct."""
    return next((value for name, value in table.items() if name.lower() == key.lower()), None)


def _table(table: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = _value(table, key) or {}
    if not isinstance(value, dict):
        raise BadConfigError(f"its {key} is not a mapping")
    return value


def _sharing(tables: Mapping[str, Any], key: str) -> Sharing | None:
    if _value(tables, key) in (None, ""):
        return None
    table, replicas = _table(tables, key), {}
    resources = table.get("resources")
    if not resources or not isinstance(resources, list):
        raise BadConfigError(f"its sharing.{key} lists no resources")
    for entry in resources:
        name, count = (entry.get("name"), str(entry.get("replicas"))) if isinstance(entry, dict) else ("", "")
        if not name or not isinstance(name, str):
            raise BadConfigError(f"a resource under sharing.{key} has no name")
        if not (count.isascii() and count.isdigit() and len(count) < 10 and int(count) >= 2):
            raise BadConfigError(f"the number of replicas for {name} must be 2 or more")
        replicas[name if name.startswith("nvidia.com/") else f"nvidia.com/{name}"] = int(count)
    refuses = _is_on(table.get("failRequestsGreaterThanOne") or key == "mps")
    return Sharing(replicas, _is_on(table.get("renameByDefault")), refuses)


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "y")
