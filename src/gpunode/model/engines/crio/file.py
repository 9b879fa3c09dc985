"""One of CRI-O's files, read as CRI-O reads it."""

from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from gpunode.errors import BadFileError
from gpunode.formats import toml
from gpunode.model.snapshot.model import Snapshot
from gpunode.onhost import encoding

RUNTIME = ("crio", "runtime")
RUNTIMES = (*RUNTIME, "runtimes")
DEFAULT = (*RUNTIME, "default_runtime")
CONMON = (*RUNTIME, "conmon")
CGROUP_MANAGER = (*RUNTIME, "cgroup_manager")
LISTEN = ("crio", "api", "listen")

_RUNTIME_SWITCHES = (
    "add_inheritable_capabilities",
    "device_ownership_from_security_context",
    "drop_infra_ctr",
    "log_to_journald",
    "no_pivot",
    "read_only",
    "selinux",
)
# Tables before their keys. On a live host, CRI-O itself checks the rest before it is restarted.
_TYPES: dict[toml.Key, type] = {
    **dict.fromkeys((("crio",), RUNTIME, RUNTIMES, LISTEN[:-1]), dict),
    **dict.fromkeys((DEFAULT, CONMON, CGROUP_MANAGER, LISTEN), str),
    **{(*RUNTIME, name): bool for name in _RUNTIME_SWITCHES},
}
_HANDLER_TYPES: dict[str, type] = {
    **dict.fromkeys(("runtime_path", "runtime_type", "runtime_root", "monitor_path", "monitor_cgroup"), str),
    **dict.fromkeys(("allowed_annotations", "monitor_env"), list),
    **dict.fromkeys(("privileged_without_host_devices", "inherit_default_runtime"), bool),
}
_TYPE_NAMES = {dict: "a table", str: "a string", bool: "true or false, unquoted", list: "a list of strings"}


@dataclass(frozen=True)
class ConfigFile:
    path: str
    data: toml.Table

    def spelled(self, key: toml.Key) -> toml.Key:
        """Return `key` as this file writes it. CRI-O takes any case, except in a handler's name."""
        found: toml.Key = ()
        for part in key:
            table = toml.table_at(self.data, found)
            is_exact = part in table or key[: len(found)] == RUNTIMES
            found += (part if is_exact else next((name for name in table if name.lower() == part), part),)
        return found

    def get(self, key: toml.Key) -> Any:
        return toml.lookup(self.data, self.spelled(key))

    @property
    def handlers(self) -> dict[str, toml.Table]:
        return {
            name: {key.lower(): value for key, value in entry.items()}
            for name, entry in (self.get(RUNTIMES) or {}).items()
        }


def load_file(snapshot: Snapshot, path: str, release: Version | None) -> ConfigFile:
    """Parse a file, or raise `BadFileError` if CRI-O would reject its encoding or a value's type."""
    file, text = ConfigFile(path, snapshot.parsed(path, toml.parse)), snapshot.text(path) or ""
    if line := encoding.line_not_utf_8(text):
        reason = "CRI-O rejects a byte that is not UTF-8, even in a comment; save it as UTF-8"
        raise BadFileError(reason, line, path)
    if encoding.mark_of(text) and release and release < Version("1.28"):
        raise BadFileError(f"CRI-O {release} rejects a byte-order mark; save it without one", 1, path)
    for key, kind in _TYPES.items():
        _check_type(file, key, kind)
    for name in file.get(RUNTIMES) or {}:
        _check_type(file, (*RUNTIMES, name), dict)
        for option, kind in _HANDLER_TYPES.items():
            _check_type(file, (*RUNTIMES, name, option), kind)
    return file


def _check_type(file: ConfigFile, key: toml.Key, kind: type) -> None:
    value = file.get(key)
    items = value if isinstance(value, list) else []
    if value is not None and not (isinstance(value, kind) and all(isinstance(item, str) for item in items)):
        reason = f"CRI-O rejects it: {toml.dotted(file.spelled(key))} should be {_TYPE_NAMES[kind]}"
        raise BadFileError(reason, path=file.path)
