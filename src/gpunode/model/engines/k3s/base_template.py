"""The tables and top-level keys that the base template of k3s or RKE2 declares, beside its runtimes.

A user's template that declares one of them again renders invalid TOML.
"""

from typing import TYPE_CHECKING

from gpunode.formats import toml, yaml
from gpunode.model.engine import CRI_TABLES, runtimes_key
from gpunode.model.engines.k3s.template import IMAGES
from gpunode.model.engines.k3s.template_content import GENERATED

if TYPE_CHECKING:
    from gpunode.model.engines.k3s.state import K3sState

_STARGZ = ("plugins", "io.containerd.snapshotter.v1.stargz")
_TASKS = ("plugins", "io.containerd.service.v1.tasks-service")


def registry_table(version: int) -> toml.Key:
    return (*(IMAGES if version >= 3 else CRI_TABLES[2]), "registry")


def tables(engine: "K3sState") -> list[toml.Key]:
    """Return the tables of the base that depend on the engine's release or settings."""
    if not engine.template.extends_base:
        return []
    version, release = engine.template.version, engine.release
    registry, windows = registry_table(version), (*runtimes_key(version), "runhcs-wcow-process")
    found = [registry] if version >= 3 or release.has_registry_directory(_is_likely(engine, registry)) else []
    if version >= 3 or release.has_containerd_2(_is_likely(engine, ("grpc",))):
        found += [("grpc",), windows]
    return [*found, *_by_settings(engine), *_with_logins(engine, registry)]


def top_level_keys(engine: "K3sState") -> list[toml.Key]:
    keys = ["version", *(["root", "state"] if ("grpc",) in tables(engine) else [])]
    keys += ["imports"] if engine.imports.base_has_them else []
    return [(key,) for key in keys]


def _is_likely(engine: "K3sState", table: toml.Key) -> bool:
    """Guess whether the base of an unknown release has the table: by its last rendering, or else yes."""
    rendered = engine.rendered
    return not GENERATED.search(rendered.text) or table in (found.table for found in rendered.statements)


def _by_settings(engine: "K3sState") -> list[toml.Key]:
    """Return the tables that settings add. Only the last rendering shows what an agent's server sets."""
    seen, options = engine.rendered.values, engine.options
    cni = (*CRI_TABLES[engine.template.version], "cni")
    items = (item for statement in engine.rendered.statements for item in (statement.values or {}).items())
    directories = [value for key, value in items if key[-2:] == ("cni", "conf_dir")]
    has_flannel = engine.name == "k3s" and options.value("flannel-backend") != "none"
    if GENERATED.search(engine.rendered.text) or not engine.is_server:
        has_flannel &= f"{options.data_dir}/agent/etc/cni/net.d" in directories
        # It may be there only because the template put it there.
        has_flannel &= not _is_only_the_templates(engine, cni)
    found: list[toml.Key] = [cni] if has_flannel else []
    class_files = {seen.get((*_TASKS, f"{name}_config_file")) for name in ("blockio", "rdt")}
    has_classes = class_files & {engine.path("blockio_config.yaml"), engine.path("rdt_config.yaml")}
    if has_classes and not _is_only_the_templates(engine, _TASKS):
        found.append(_TASKS)
    if options.value("snapshotter") == "stargz":
        found += [_STARGZ, (*_STARGZ, "cri_keychain"), (*_STARGZ, "registry")]
    return found


def _is_only_the_templates(engine: "K3sState", table: toml.Key) -> bool:
    """Return whether the last rendering has the table once, with the values that the template gives it."""
    headers = [statement.table for statement in engine.rendered.statements if statement.values is None]
    ours, seen = (
        {key: value for key, value in template.values.items() if key[:-1] == table}
        for template in (engine.template, engine.rendered)
    )
    return headers.count(table) == 1 and ours == seen


def _with_logins(engine: "K3sState", registry: toml.Key) -> list[toml.Key]:
    """Return the base's tables of logins. registries.yaml is read only if the template has a login too."""
    configs = (*registry, "configs")
    declared = (statement.table for statement in engine.template.statements)
    if not any(table[:-2] == configs and table[-1] == "auth" for table in declared):
        return []
    hosts = toml.table_at(engine.snapshot.parsed(engine.options.registries, yaml.parse_mapping), ("configs",))
    return [(*configs, host, "auth") for host in hosts if toml.lookup(hosts, (host, "auth"))]
