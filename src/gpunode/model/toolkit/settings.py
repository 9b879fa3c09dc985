"""How settings become values in the toolkit's file, or in the chart of the Operator that owns it."""

from collections.abc import Mapping
from typing import Any

from gpunode.formats import templates, toml
from gpunode.model.edits import Edit, NoSafeFixError, SetToml
from gpunode.model.settings import Settings
from gpunode.model.toolkit import impact
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS, DRIVER_ROOT

# The keys that the Operator's installer takes from its environment, each under its own name in capitals.
INSTALLER_KEYS = (
    ACCEPT_ENVVAR[0],
    ACCEPT_MOUNTS[0],
    "nvidia-container-cli.debug",
    "nvidia-container-runtime.debug",
    "nvidia-container-runtime.log-level",
    "nvidia-container-runtime.mode",
    "nvidia-container-runtime.runtimes",
    "nvidia-container-runtime.modes.cdi.annotation-prefixes",
    "nvidia-container-runtime.modes.cdi.default-kind",
    "nvidia-container-runtime-hook.skip-mode-detection",
)


def strategy_values(settings: Settings) -> dict[toml.Key, Any]:
    values: dict[toml.Key, Any] = {}
    # Given both, the device plugin behaves as with volume-mounts alone.
    if "volume-mounts" in settings.device_list_strategy:
        values = {ACCEPT_MOUNTS: True}
    elif "envvar" in settings.device_list_strategy:
        values = {ACCEPT_ENVVAR: True}
    return {key: value for key, value in values.items() if key not in settings.toolkit_config}


def differing(toolkit: Toolkit, wanted: Mapping[toml.Key, Any]) -> dict[toml.Key, Any]:
    return {key: value for key, value in wanted.items() if not toml.same(toolkit.value(key), value)}


def describe(values: Mapping[toml.Key, Any]) -> str:
    return ", ".join(f"{'.'.join(key)} = {toml.literal(value)}" for key, value in values.items())


def how_to_set(toolkit: Toolkit, values: Mapping[toml.Key, Any]) -> str:
    if not toolkit.is_operators:
        return f"Set {describe(values)}."
    advice = "; ".join(_chart_advice(key, value) for key, value in values.items())
    return (
        f"The GPU Operator overwrites any edit of {toolkit.config_path}. In the Operator's chart, {advice}."
    )


def set_values(toolkit: Toolkit, values: Mapping[toml.Key, Any]) -> list[Edit]:
    """Return the edits that set these values. No restart: the toolkit reads its file for every container."""
    if toolkit.is_operators:
        raise NoSafeFixError(how_to_set(toolkit, values))
    edit = SetToml(
        toolkit.config_path, values, seed=templates.render("toolkit-config.toml", toolkit.templates)
    )
    return [edit, *impact.by_toolkit_values(toolkit, values)]


def _chart_advice(key: toml.Key, value: Any) -> str:
    name = ".".join(key)
    joined = ",".join(value) if isinstance(value, list) else value
    text = joined if isinstance(joined, str) else toml.literal(joined)
    if key == DRIVER_ROOT:
        return f"set hostPaths.driverInstallDir to {text}"
    if key[0] == "features":
        verb = "list" if value else "leave out"
        return f"{verb} {key[-1]} in NVIDIA_CONTAINER_TOOLKIT_OPT_IN_FEATURES under toolkit.env"
    if name not in INSTALLER_KEYS:
        return f"there is no value that sets {name}, so leave that key as it is"
    variable = name.upper().replace("-", "_").replace(".", "_")
    return f'add {{name: {variable}, value: "{text}"}} to toolkit.env'
