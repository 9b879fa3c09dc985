"""Config mistakes: valid TOML that containerd refuses, or reads otherwise than it was meant."""

import re
from typing import Any

from packaging.version import Version

from gpunode.errors import BadFileError
from gpunode.formats import limits, toml
from gpunode.formats.toml_lines import TOKEN
from gpunode.model.engine import CRI_TABLES
from gpunode.model.engines.containerd.config import Config, ConfigFile
from gpunode.model.snapshot.model import Snapshot

# The top-level keys whose names no table uses.
TOP_LEVEL_KEYS = {
    "version": int,
    "imports": list,
    "disabled_plugins": list,
    "required_plugins": list,
    "oom_score": int,
}
# Moving one of these could lose containerd its containers, or change every pod's runtime.
# Each with the tables in which it has a meaning.
NEVER_MOVED = {"root": ("exports", "options"), "state": (), "default_runtime_name": ("containerd",)}
# containerd takes any key of these for the name of an entry, and refuses a value of another kind.
TABLES_OF_ENTRIES = ("plugins", "timeouts", "proxy_plugins", "stream_processors", "runtimes", "mirrors")
# All that `containerd config default` shows, from 1.6 to 2.3.
BOOLEANS = frozenset(
    """
    NoNewKeyring NoPivotRoot SystemdCgroup async_remove cgroup_writable check_platform_supported
    device_ownership_from_security_context disable disable_apparmor disable_cgroup disable_connections
    disable_hugetlb_controller disable_proc_mount disable_snapshot_annotations disable_tcp_service
    discard_blocks discard_unpacked_layers enable enable_cdi enable_criu enable_dmverity
    enable_experimental_restore_via_create enable_fsverity enable_selinux enable_tar_index
    enable_tls_streaming enable_unprivileged_icmp enable_unprivileged_ports grpc_histogram
    ignore_blockio_not_enabled_errors ignore_image_defined_volumes ignore_rdt_not_enabled_errors
    image_pull_with_sync_fs log_trace_id netns_mounts_under_state_dir no_pivot no_prometheus no_shim no_sync
    privileged_without_host_devices privileged_without_host_devices_all_devices_allowed recreate_scratch
    reject_custom_seccomp_adjustment reject_namespace_adjustment reject_oci_hook_adjustment
    reject_runtime_default_seccomp_adjustment reject_sysctl_adjustment reject_unconfined_seccomp_adjustment
    restrict_oom_score_adj sched_core set_immutable setup_serially shim_debug slow_chown sync_fs sync_remove
    systemd_cgroup tolerate_missing_hugetlb_controller upperdir_label use_internal_loopback
    use_local_image_pull
    """.split()  # noqa: SIM905
)

_REWRITE = (
    "; generate the file again, with --config-source=file for nvidia-ctk, or RUNTIME_CONFIG_SOURCE=file in "
    "the GPU Operator's toolkit.env"
)


def is_stray(key: toml.Key, value: Any) -> bool:
    """Return whether the key was written below the wrong header."""
    if len(key) < 2 or key[-2:] == ("default_validator", "required_plugins"):  # NRI's own, from 2.2.
        return False
    if key[-1] in NEVER_MOVED:
        return isinstance(value, str) and key[-2] not in NEVER_MOVED[key[-1]]
    return type(value) is TOP_LEVEL_KEYS.get(key[-1])


def stray_keys(data: toml.Table) -> dict[toml.Key, Any]:
    """Return the keys that were written below the wrong header, and so belong to its table."""
    return {key: value for key, value in toml.leaves(data) if is_stray(key, value)}


def stops_containerd(stray: toml.Key) -> bool:
    return stray[-2] in TABLES_OF_ENTRIES


def moving_up(data: toml.Table) -> dict[toml.Key, Any]:
    """Return the values that move stray keys to the top. Lists are joined; else the value in force stays."""
    values: dict[toml.Key, Any] = {}
    for key, value in stray_keys(data).items():
        if key[-1] in NEVER_MOVED:
            continue
        present = values.get(key[-1:], data.get(key[-1]))
        if isinstance(present, list):
            value = present + [item for item in value if item not in present]
        elif present is not None:
            value = present
        values |= {key: toml.REMOVED, key[-1:]: value}
    return values


def without_cri_disabled(data: toml.Table) -> dict[toml.Key, Any]:
    names = data.get("disabled_plugins", [])
    rest = [name for name in names if name not in {table[1] for table in CRI_TABLES.values()}]
    return {("disabled_plugins",): rest} if rest != names else {}


def unquoted(key: toml.Key, value: Any) -> Any:
    is_quoted = key[-1] in BOOLEANS and isinstance(value, str) and value.lower() in ("true", "false")
    return value.lower() == "true" if is_quoted else value


def quoted_booleans(config: Config, file: ConfigFile) -> dict[toml.Key, bool]:
    """Return the booleans in quotes, with the values meant. A CRI table that is not read does not count."""
    idle = set(CRI_TABLES.values()) - {layer.key for layer in config.layers if layer.file is file}
    return {
        key: meant
        for key, value in toml.leaves(file.data)
        if key[:2] not in idle and (meant := unquoted(key, value)) is not value
    }


def short_names(file: ConfigFile, *keys: str) -> list[str]:
    """Return the plugins under these keys that are named as in config version 1."""
    listed = (file.data.get(key) for key in keys)
    return [
        name for names in listed if isinstance(names, list | dict) for name in names if name.count(".") < 3
    ]


def with_versions_lowered(files: list[ConfigFile], release: Version | None) -> list[ConfigFile]:
    """Return the files, with the root's version in each import that stops containerd only by its own."""
    root, *imports = files
    # Before 2.3, runtimes in the newer dialect would replace those of a root file of version 2.
    is_safe = release is not None and root.version >= (2 if release >= Version("2.3") else 3)

    def lowered(file: ConfigFile) -> ConfigFile:
        is_alike_in_any = all(
            key == ("version",) or key[:2] == CRI_TABLES[3] for key, _ in toml.leaves(file.data)
        )
        is_operators = any("/toolkit/" in str(value) for _, value in toml.leaves(file.data))
        if is_operators or not is_alike_in_any or not _version_refusal(file, root, release):
            return file
        fixes: dict[toml.Key, Any] = {("version",): root.version}
        return ConfigFile(file.path, toml.with_values(file.data, fixes), {**file.fixes, **fixes})

    return [root, *map(lowered, imports)] if is_safe and release and release.major >= 2 else files


def check_loads(config: Config) -> None:
    """Raise `BadFileError` if this containerd would not start or, with no release known, if none would."""
    release = config.release if config.knows_release else None
    version = next((file.version for file in reversed(config.files) if file.version), 1)
    for file in config.files:
        reason = _version_refusal(file, config.root, release)
        if release and release >= Version("2.3"):
            version = file.version  # It migrates each file by itself.
        keys = ["disabled_plugins", "required_plugins"]
        if release and release.major < 2:
            keys.append("plugins")  # 2.x only passes over such a table.
        if version >= 2 and (names := short_names(file, *keys)):
            wanted = "a plugin's full name, in quotes" if names[0] == "io" else "a plugin's full name"
            reason = f'version {version} wants {wanted}, like "{CRI_TABLES[2][1]}", not "{names[0]}"'
        if reason:
            raise BadFileError(f"containerd does not start with it: {reason}", path=file.path)


def newer_syntax(text: str) -> BadFileError | None:
    """Return an error for the first piece of TOML 1.1, which containerd 2.0 to 2.3 refuse."""
    opened: list[str] = []
    after_comma, end = False, 0
    for token in TOKEN.finditer(text):
        reason = None
        if token[0] == "}" and after_comma and not text[end : token.start()].strip():
            reason = "an inline table ends in a comma"
        elif token[0] == "\n" and opened[-1:] == ["{"]:
            reason = "an inline table continues on the next line"
        elif token[0].startswith('"') and "\\x" in token[0].replace("\\\\", ""):
            reason = r"\x is not an escape"
        if reason:
            return BadFileError(f"not valid TOML 1.0: {reason}", limits.line_of(text, token.start()))
        if token[0] in ("[", "{"):
            opened.append(token[0])
        elif token[0] in ("]", "}"):
            del opened[-1:]
        after_comma, end = token[0] == ",", token.end()
    return None


def check_syntax(config: Config, snapshot: Snapshot, version_line: str) -> None:
    """Raise `BadFileError` for TOML 1.1 if this build refuses it. Debian's has a newer TOML library."""
    is_strict = config.knows_release and Version("2") <= config.release < Version("2.4")
    for file in config.files if is_strict and not re.search(r"\+unknown|[~+]ds", version_line) else []:
        if error := newer_syntax(snapshot.text(file.path) or ""):
            raise error.at(file.path)


def _version_refusal(file: ConfigFile, root: ConfigFile, release: Version | None) -> str | None:
    if release is None or release < Version("1.7.24"):  # 1.6.20 takes any number for 2.
        return None
    if release >= Version("2.3"):
        is_above_root = 0 < root.version < file.version
        reason = f"drop-in config version {file.version} is higher than that of {root.path}{_REWRITE}"
        return reason if is_above_root else None
    newest = 2 if release.major < 2 else 3
    advice = "" if file is root else _REWRITE
    reason = f"{release} reads up to version {newest}, not {file.version}{advice}"
    return reason if file.version > newest else None
