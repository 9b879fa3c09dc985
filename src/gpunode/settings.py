"""What is wanted: the `gpu_` keys of pyinfra's host data."""

import difflib
import re
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from gpunode.errors import SettingsError
from gpunode.formats import toml, typed
from gpunode.toolkit_keys import checked_toolkit_values

PREFIX = "gpu_"
ALL = "all"
WEEK_SECONDS = 7 * 24 * 3600


def _listed(choices: Iterable[str] = ()) -> BeforeValidator:
    def read(value: Any) -> Any:
        names = typed.names(value)
        if not isinstance(names, tuple):
            return names
        return tuple(
            dict.fromkeys(typed.one_of(str(one).lower().replace("_", "-"), choices) for one in names)
        )

    return BeforeValidator(read)


def _spelled(choices: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: typed.one_of(value, choices))


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


def _wave_size(value: Any) -> int | str:
    size = re.fullmatch(r"\s*([0-9]{1,9})\s*(%?)\s*", str(value))
    if not size or int(size[1]) < 1 or (size[2] and int(size[1]) > 100):
        raise ValueError(
            f"should be a number of hosts from 1, or a percentage from 1% to 100%, not {value!r}"
        )
    return f"{int(size[1])}%" if size[2] else int(size[1])


def _text(value: Any, field: ValidationInfo) -> Any:
    if isinstance(value, dict) or (isinstance(value, str) and re.search(r"[\r\n]|: ", value)):
        raise ValueError("should be a name, not a file's contents")  # Not shown: they hold credentials.
    typed.refuse_number(value, f"{PREFIX}{field.field_name}={{}}")
    return str(value) if isinstance(value, PathLike) else value


# For every setting that is free text, such as a version.
Name = Annotated[Annotated[str, Field(min_length=1)] | None, BeforeValidator(_text)]
Listed = _listed()
Runtime = Literal["k3s", "rke2", "containerd", "docker", "crio", "podman", "k0s", "microk8s", "kind"]
Strategy = Literal["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"]
DeviceNodes = Literal["auto", "symlink", "node"]
Undo = Literal["last", "all"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", alias_generator=lambda name: PREFIX + name)

    runtimes: Annotated[tuple[Runtime, ...] | None, _listed(get_args(Runtime))] = None
    default_runtime: Annotated[bool | None, BeforeValidator(typed.boolean)] = None
    device_list_strategy: Annotated[tuple[Strategy, ...], _listed(get_args(Strategy))] = ()
    toolkit_config: Annotated[dict[toml.Key, Any], BeforeValidator(checked_toolkit_values)] = {}
    device_nodes: Annotated[DeviceNodes, _spelled(get_args(DeviceNodes))] = "auto"
    count: Annotated[Annotated[int, Field(ge=0)] | None, BeforeValidator(_not_a_boolean)] = None
    allow: Annotated[tuple[Literal["disrupt", "reboot", "packages"], ...], Listed] = ()
    wave_size: Annotated[int | str | None, BeforeValidator(_wave_size)] = None
    kubeconfig: Name = None
    kube_context: Name = None
    drain: Annotated[bool, BeforeValidator(typed.boolean)] = True
    drain_timeout: Annotated[int, Field(ge=1, le=WEEK_SECONDS), BeforeValidator(_not_a_boolean)] = 300
    revert: Annotated[Undo, _spelled(get_args(Undo))] = "last"
    only: Annotated[tuple[str, ...], Listed] = (ALL,)
    skip: Annotated[tuple[str, ...], Listed] = ()
    fix: Annotated[tuple[str, ...], Listed] = ()

    def cures(self, rule: str) -> bool:
        return rule not in self.skip and (ALL in self.only or rule in self.only)

    def wave_limit(self, fleet: int, proven_waves: int) -> int:
        if isinstance(self.wave_size, str):
            return max(1, fleet * int(self.wave_size.removesuffix("%")) // 100)
        return self.wave_size or max(1, min(1 << proven_waves, fleet // 10))


KEYS = tuple(PREFIX + name for name in Settings.model_fields)


def _nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def parse_settings(data: Mapping[str, Any], rule_ids: Iterable[str]) -> Settings:
    """Keys without the prefix belong to pyinfra or to other deploys. None means unset."""
    ours = {
        key: value
        for key, value in data.items()
        if str(key).lower().replace("-", "_").startswith(PREFIX) and value is not None
    }
    for key in ours:
        if key not in KEYS:
            raise SettingsError(f"unknown setting {key}; did you mean {_nearest(key.lower(), KEYS)}?")
    try:
        settings = Settings.model_validate(ours)
    except ValidationError as error:
        raise SettingsError("; ".join(map(_explain, error.errors()))) from None
    if settings.kube_context and not settings.kubeconfig:
        raise SettingsError(
            "gpu_kube_context needs gpu_kubeconfig, which is never taken from the environment"
        )
    known = list(rule_ids)
    named = {"gpu_only": set(settings.only) - {ALL}, "gpu_skip": settings.skip, "gpu_fix": settings.fix}
    for key, rules in named.items():
        for rule in rules:
            if rule not in known:
                raise SettingsError(f"{key}: unknown rule {rule}; did you mean {_nearest(rule, known)}?")
    return settings


def _explain(problem: Any) -> str:
    key, message = problem["loc"][0], problem["msg"]
    if problem["type"] == "value_error":
        return f"{key}: {message.removeprefix('Value error, ')}"
    wanted = message.removeprefix("Input ").replace("a valid tuple", "a list of names")
    if problem["type"] in ("bool_parsing", "bool_type"):
        wanted = "should be true or false"
    return f"{key} {wanted}, not {problem['input']!r}"
