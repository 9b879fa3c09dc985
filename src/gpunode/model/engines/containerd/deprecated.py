"""The deprecated CRI settings that containerd 1.x still acts on, and those for which it refuses CRI."""

from gpunode.formats import toml

LINUX_SHIM = "io.containerd.runtime.v1.linux"  # It has keys of its own, which 1.x refuses on any other.
DEFAULT_TABLE = ("containerd", "default_runtime")
# Each of these tables becomes a handler of this name. containerd 2 ignores them.
TABLES = {"default": DEFAULT_TABLE, "untrusted": ("containerd", "untrusted_workload_runtime")}


def runtimes_in(cri: toml.Table) -> toml.Table:
    """Return the handlers that the old tables give. A dumped config has both, with no runtime_type."""
    tables = {name: toml.table_at(cri, key) for name, key in TABLES.items()}
    return {name: table for name, table in tables.items() if table.get("runtime_type")}


def refusals(cri: toml.Table) -> list[str]:
    """Return the reasons why containerd 1.x would start without CRI on this table."""
    declared, old = toml.table_at(cri, ("containerd", "runtimes")), runtimes_in(cri)
    runtimes = {name: runtime for name, runtime in (declared | old).items() if isinstance(runtime, dict)}
    default = "default" if "default" in old else toml.lookup(cri, ("containerd", "default_runtime_name"))
    on_old_shim = {name for name, runtime in runtimes.items() if runtime.get("runtime_type") == LINUX_SHIM}
    reasons = [
        f"{key} = true works only with a default runtime on {LINUX_SHIM}"
        for *table, key in (("systemd_cgroup",), ("containerd", "no_pivot"))
        if toml.lookup(cri, (*table, key)) is True and str(default or "runc") not in on_old_shim
    ]
    reasons += [
        f"the {name} runtime has {key}, which works only on {LINUX_SHIM}"
        for name, runtime in runtimes.items()
        for key in ("runtime_engine", "runtime_root")
        if runtime.get(key) and name not in on_old_shim
    ]
    if "untrusted" in old and "untrusted" in declared:
        reasons.append("untrusted_workload_runtime and runtimes.untrusted both define the untrusted runtime")
    registry = toml.table_at(cri, ("registry",))
    if registry.get("config_path") and registry.get("mirrors"):
        reasons.append("registry.mirrors cannot be set together with registry.config_path")
    return reasons
