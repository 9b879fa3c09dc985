"""One CDI spec file: its devices, what it takes from the host, and the schema that it needs."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from packaging.version import Version

from gpunode.errors import BadFileError
from gpunode.formats import yaml

GPU_KIND = "nvidia.com/gpu"
SAVED, VOLATILE = "/etc/cdi", "/var/run/cdi"

Fields = dict[str, Any]

# Each part's fields, with the schema that brought them. An engine refuses a file for one it does not know.
_FIELDS: Mapping[str, Mapping[str, str]] = {
    "spec": {"cdiVersion": "", "kind": "", "devices": "", "containerEdits": "", "annotations": "0.6.0"},
    "device": {"name": "", "containerEdits": "", "annotations": "0.6.0"},
    "containerEdits": {
        **dict.fromkeys(("env", "deviceNodes", "hooks", "mounts"), ""),
        "additionalGids": "0.7.0",
        "intelRdt": "0.7.0",
        "netDevices": "1.1.0",
    },
    "deviceNodes": {
        **dict.fromkeys(("path", "type", "major", "minor", "fileMode", "permissions", "uid", "gid"), ""),
        "hostPath": "0.5.0",
    },
    "mounts": {"hostPath": "", "containerPath": "", "options": "", "type": "0.4.0"},
    "hooks": dict.fromkeys(("hookName", "path", "args", "env", "timeout"), ""),
}
_NEWEST_KNOWN = Version("1.1.0")
_GENERATED_NAME = re.compile(r"all|\d+(:\d+)?|gpu\d+|mig\d+:\d+|(GPU|MIG)-[-0-9a-f]+")
_GENERATED_MOUNT = re.compile(r"nvidia|cuda|/libnv|vdpau|vulkan|glvnd|/wsl/", re.IGNORECASE)


@dataclass(frozen=True)
class DeviceNode:
    host_path: str
    numbers: tuple[int, int] | None  # Without them, the engine takes those of the host's node.


@dataclass(frozen=True)
class Spec:
    path: str
    kind: str
    schema: Version  # The newer of what it declares and what its fields need.
    schema_evidence: str
    devices: Mapping[str, tuple[DeviceNode, ...]]
    common_nodes: tuple[DeviceNode, ...]
    mounts: tuple[str, ...]
    hooks: tuple[str, ...]
    env: tuple[str, ...]
    has_comments: bool

    @property
    def directory(self) -> str:
        return posixpath.dirname(self.path)

    @property
    def names(self) -> set[str]:
        return {f"{self.kind}={name}" for name in self.devices}

    @property
    def nodes(self) -> list[DeviceNode]:
        of_devices = (node for nodes in self.devices.values() for node in nodes)
        return list(dict.fromkeys([*of_devices, *self.common_nodes]))

    @property
    def owner(self) -> str | None:
        """The program that writes this spec, or None for the host's own `nvidia-ctk cdi generate`."""
        vendor = self.kind.partition("/")[0]
        if vendor == "k8s.device-plugin.nvidia.com":
            return "the device plugin"
        if vendor == "k8s.gpu.nvidia.com":
            return "the DRA driver"
        has_operators_hook = any(posixpath.dirname(hook).endswith("/toolkit") for hook in self.hooks)
        if vendor == "management.nvidia.com" or (has_operators_hook and self.directory == VOLATILE):
            return "the GPU Operator"
        return None if self.kind == GPU_KIND else f"the program that made the {self.kind} devices"

    @property
    def manual_additions(self) -> list[str]:
        """The parts that a person must have added, which a new spec would lack."""
        variables = (entry.partition("=")[0] for entry in self.env)
        return [
            *(["comments"] if self.has_comments else []),
            *(f"the device {name}" for name in self.devices if not _GENERATED_NAME.fullmatch(name)),
            *(f"the variable {name}" for name in variables if not name.startswith("NVIDIA_")),
            *(f"the hook {hook}" for hook in self.hooks if "nvidia" not in hook),
            *(f"the mount {mount}" for mount in self.mounts if not _GENERATED_MOUNT.search(mount)),
        ]


@lru_cache(maxsize=32)  # Several rules ask, and the spec of a large host takes a while.
def parse(path: str, text: str) -> Spec:
    """Parse a spec. Raise `BadFileError` for a file that no engine loads."""
    document = yaml.parse_mapping(text, unique_keys=True)
    if not document:
        raise BadFileError("it is empty")
    return _Reader(document).spec(path, bool(re.search(r"(?m)(^|\s)#", text)))


class _Reader:
    def __init__(self, document: Fields) -> None:
        declared = next((value for key, value in document.items() if key.lower() == "cdiversion"), "")
        if not isinstance(declared, str) or not re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}", declared):
            raise BadFileError("its cdiVersion is missing, or is not three numbers such as 0.5.0")
        self.schema, self.evidence = Version(declared), f"cdiVersion {declared}"
        self.has_unknown_schema = self.schema > _NEWEST_KNOWN
        self.top = self._fields(document, "spec")

    def spec(self, path: str, has_comments: bool) -> Spec:
        kind = _text(self.top, "kind")
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", kind):
            raise BadFileError("its kind is not of the form vendor/class")
        devices: dict[str, Fields] = {}
        for device in (self._fields(entry, "device") for entry in _list(self.top, "devices")):
            if (name := _text(device, "name")) in devices:
                raise BadFileError(f"it defines the device {name} twice")
            if not re.fullmatch(r"(?ai)[a-z0-9]([\w.:-]*[a-z0-9])?", name):
                raise BadFileError(
                    f"{name!a} is not a device name: use letters, digits, and _-.: between them"
                )
            devices[name] = self._edits(device)
            if not any(devices[name].values()):
                raise BadFileError(f"its device {name} has no containerEdits")
        if not devices:
            raise BadFileError("it defines no device")
        common = self._edits(self.top)
        edits = [*devices.values(), common]
        nodes = {name: self._nodes(device_edits) for name, device_edits in devices.items()}
        common_nodes = self._nodes(common)
        sources = (_text(mount, "hostPath") for mount in self._parts(edits, "mounts"))
        mounts = tuple(dict.fromkeys(source for source in sources if source.startswith("/")))
        hooks = tuple(dict.fromkeys(_text(hook, "path") for hook in self._parts(edits, "hooks")))
        env = tuple(str(entry) for holder in edits for entry in _list(holder, "env"))
        return Spec(
            path, kind, self.schema, self.evidence, nodes, common_nodes, mounts, hooks, env, has_comments
        )

    def _fields(self, value: Any, part: str) -> Fields:
        """Return a part's fields under their proper names, since Go takes the names in any case."""
        if not isinstance(value, dict):
            raise BadFileError(f"its {part} is not a mapping of keys to values")
        proper = {name.lower(): name for name in _FIELDS[part]}
        fields = {}
        for key, content in value.items():
            if name := proper.get(key.lower()):
                fields[name] = content
                if (since := _FIELDS[part][name]) and Version(since) >= self.schema:
                    self.schema, self.evidence = Version(since), f"the field {name} of schema {since}"
            elif not self.has_unknown_schema:
                raise BadFileError(f'unknown field "{key}" in its {part}')
        return fields

    def _edits(self, holder: Fields) -> Fields:
        return self._fields(holder.get("containerEdits") or {}, "containerEdits")

    def _parts(self, edits: list[Fields], part: str) -> Iterator[Fields]:
        return (self._fields(entry, part) for holder in edits for entry in _list(holder, part))

    def _nodes(self, edits: Fields) -> tuple[DeviceNode, ...]:
        return tuple(
            DeviceNode(
                _text(node, "hostPath" if node.get("hostPath") else "path"),
                (major, _number(node, "minor")) if (major := _number(node, "major")) else None,
            )
            for node in self._parts([edits], "deviceNodes")
        )


def _list(fields: Fields, key: str) -> list[Any]:
    value = fields.get(key) or []
    if not isinstance(value, list):
        raise BadFileError(f"its {key} is not a list")
    return value


def _text(fields: Fields, key: str) -> str:
    value = fields.get(key)
    if not value or not isinstance(value, str):
        raise BadFileError(f"a {key} is missing, or is not a string")
    return value


def _number(fields: Fields, key: str) -> int:
    digits = str(fields.get(key) or "0")
    try:
        return int(digits, 8 if re.fullmatch("0[0-7]+", digits) else 0)
    except ValueError:
        raise BadFileError(f"a device's {key} is not a whole number") from None
