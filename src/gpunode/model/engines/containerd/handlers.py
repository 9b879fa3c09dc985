"""The handlers in one containerd's CRI table, and the values that would change them."""

from typing import Any

from gpunode.formats import toml
from gpunode.model.edits import NoSafeFixError
from gpunode.model.engine import RUNC_SHIM, runs_toolkit
from gpunode.model.engines.containerd import deprecated, mistakes
from gpunode.model.engines.containerd.config import RUNTIMES, Config
from gpunode.model.engines.containerd.deprecated import DEFAULT_TABLE, LINUX_SHIM

SHIMS_OF_1X = ("io.containerd.runc.v1", LINUX_SHIM)
SYSTEMD_CGROUP = ("options", "SystemdCgroup")
DEFAULT_NAME = ("containerd", "default_runtime_name")

Values = dict[toml.Key, Any]  # Each key is relative to the CRI table.


def spellings(runtime: Any, option: str) -> dict[str, Any]:
    """Return each spelling of the option in this runtime, with its value."""
    options = toml.table_at(runtime, ("options",))
    return {key: value for key, value in sorted(options.items()) if key.lower() == option.lower()}


def _option(runtime: Any, option: str, on_1x: bool) -> Any:
    """Return an option's value. 2.x takes any case, the last in sorted order; 1.x tries four spellings."""
    written = spellings(runtime, option)
    tried = (option, option.lower(), option.upper(), option[0].lower() + option[1:])
    return next((written[key] for key in (tried if on_1x else reversed(written)) if key in written), None)


def binary_of(runtime: Any, on_1x: bool = False) -> str:
    if on_1x and toml.lookup(runtime, ("runtime_type",)) == LINUX_SHIM:
        key = ("options", "Runtime") if "options" in runtime else ("runtime_engine",)
        return str(toml.lookup(runtime, key) or "")
    return str(_option(runtime, "BinaryName", on_1x) or "")


def runtimes_of(config: Config) -> toml.Table:
    return toml.table_at(config.cri, RUNTIMES)


def binaries_of(config: Config) -> dict[str, str]:
    runtimes = runtimes_of(config) | _legacy_runtimes_of(config)
    return {name: binary_of(runtime, not config.merges_deeply) for name, runtime in runtimes.items()}


def shim_of(config: Config, handler: str) -> str:
    return str(toml.lookup(runtimes_of(config), (handler, "runtime_type")) or "")


def default_of(config: Config) -> str:
    return str(toml.lookup(config.cri, DEFAULT_NAME) or "runc")


def _legacy_runtimes_of(config: Config) -> toml.Table:
    return {} if config.merges_deeply else deprecated.runtimes_in(config.cri)


def legacy_default_of(config: Config) -> toml.Table:
    """Return the deprecated `default_runtime` table, which on 1.x overrides `default_runtime_name`."""
    return toml.table_at(_legacy_runtimes_of(config), ("default",))


def default_in_force(config: Config) -> str:
    return "default" if legacy_default_of(config) else default_of(config)


def defaults_to_toolkit(config: Config) -> bool:
    name = default_in_force(config)
    return runs_toolkit(name, binaries_of(config).get(name, ""))


def with_plain_default(config: Config) -> Values:
    """Point the old default table, or else the runc handler, back at runc if it runs the toolkit."""
    legacy = legacy_default_of(config)
    name, table = ("default", DEFAULT_TABLE) if legacy else ("runc", (*RUNTIMES, "runc"))
    runtime = toml.table_at(config.cri, table)
    if not runs_toolkit(name, binaries_of(config).get(name, "")):
        return {}
    if runtime.get("runtime_type") == LINUX_SHIM:
        return {(*table, *(("options", "Runtime") if "options" in runtime else ("runtime_engine",))): "runc"}
    return {(*table, "options", key): "runc" for key in spellings(runtime, "BinaryName")}


def systemd_cgroup(config: Config, runtime: Any) -> bool | None:
    """Return the runtime's SystemdCgroup, or None if it is unset, which containerd takes for false."""
    value = _option(runtime, "SystemdCgroup", not config.merges_deeply)
    return None if value is None else mistakes.unquoted(("SystemdCgroup",), value) is True


def model_of(config: Config) -> toml.Table:
    """Return the settings to copy: the default runtime's, or runc's if that is of another kind, as Kata."""
    candidates = [
        legacy_default_of(config) or toml.table_at(runtimes_of(config), (default_of(config),)),
        toml.table_at(runtimes_of(config), ("runc",)),
    ]
    # 2.x fills in a runc entry that gives only options.
    like_runc = (table for table in candidates if ".runc." in str(table.get("runtime_type", RUNC_SHIM)))
    return next(filter(None, like_runc), {})


def _like_the_model(config: Config, name: str) -> Values:
    leaves = toml.leaves(model_of(config), (*RUNTIMES, name))
    copied = {
        key: mistakes.unquoted(key, value)
        for key, value in sorted(leaves, key=lambda leaf: len(leaf[0]))
        if key[-1] != "runtime_type" and key[-1].lower() != "binaryname"
        if not mistakes.is_stray(key, value)
    }
    return {(*RUNTIMES, name, "runtime_type"): RUNC_SHIM, **copied}


def with_binary(name: str, binary: str, config: Config) -> Values:
    """Return the values that add the handler, or point the existing handler at `binary`."""
    runtimes = runtimes_of(config)
    if name not in runtimes:
        # On 1.x the first runtime that a file declares replaces the built-in runc.
        keeps_runc = runtimes or config.merges_deeply
        runc: Values = {} if keeps_runc else {(*RUNTIMES, "runc", "runtime_type"): RUNC_SHIM}
        return {**runc, **_like_the_model(config, name), (*RUNTIMES, name, "options", "BinaryName"): binary}
    if shim_of(config, name) == LINUX_SHIM and not config.merges_deeply:
        raise NoSafeFixError(
            f'The "{name}" runtime uses {LINUX_SHIM}, which does not accept BinaryName. Change its '
            f"runtime_type to {RUNC_SHIM} by hand, and remove runtime_engine and runtime_root."
        )
    keys = [*spellings(runtimes[name], "BinaryName"), *([] if binaries_of(config)[name] else ["BinaryName"])]
    return {(*RUNTIMES, name, "options", key): binary for key in keys}


def with_shim(name: str, config: Config) -> Values:
    return {(*RUNTIMES, name, "runtime_type"): RUNC_SHIM} if name in runtimes_of(config) else {}


def with_cgroup_driver(name: str, is_systemd: bool, config: Config) -> Values:
    runtime = runtimes_of(config).get(name)
    if runtime is None:
        if name != "runc":
            return {}
        return {(*RUNTIMES, name, "runtime_type"): RUNC_SHIM, (*RUNTIMES, name, *SYSTEMD_CGROUP): is_systemd}
    is_unset = systemd_cgroup(config, runtime) is None
    keys = [*spellings(runtime, "SystemdCgroup"), *(["SystemdCgroup"] if is_unset else [])]
    return {(*RUNTIMES, name, "options", key): is_systemd for key in keys}


def ready_as_default(name: str, config: Config) -> Values:
    """Return the values that a handler needs to be the default."""
    # Every new pod fails or flaps under a default whose cgroup driver is not the kubelet's.
    runtimes = runtimes_of(config)
    if name == "runc" and name not in runtimes:
        # 1.x has none by now, and the built-in one of 2.x lacks the settings that pods have had.
        return _like_the_model(config, name)
    if config.cri.get("systemd_cgroup") is True and not config.merges_deeply:
        if shim_of(config, name) == LINUX_SHIM:
            return {}
        raise NoSafeFixError(
            f"With systemd_cgroup = true, CRI loads only if the default runtime uses {LINUX_SHIM}. Change "
            f"the runtimes to {RUNC_SHIM} and options.SystemdCgroup by hand."
        )
    now, then = systemd_cgroup(config, model_of(config)), systemd_cgroup(config, runtimes.get(name))
    if name not in runtimes or now is None or now == bool(then):
        return {}
    if then is None:
        return with_cgroup_driver(name, now, config)
    raise NoSafeFixError(
        f'The "{name}" runtime has SystemdCgroup = {toml.literal(then)}, unlike the current default, so '
        "every pod would change its cgroup driver. Set SystemdCgroup in both runtimes to match the kubelet."
    )
