"""Reads a running containerd's settings, by the keys of its file. The values stay on the host."""

import glob
import os
import re
from typing import Any, Dict, Iterator, List, Tuple

from ..engines import cri, protobuf, unix_grpc
from ..redact.masking import shown_key
from ..system import processes, units
from ..system.tree import is_same_file
from . import listeners

Key = Tuple[str, ...]
LiveState = Dict[str, Any]

SECONDS = 5
CRI = "io.containerd.grpc.v1.cri"
CRI_RUNTIME, CRI_IMAGES = "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"
INTROSPECTION = "/containerd.services.introspection.v1.Introspection/"
# Where CRI's status has another name than the file, beyond its camel case. The last repeats `root`.
RENAMED = {
    "containerdRootDir": "root",
    "stateDir": "state",
    "containerdEndpoint": "grpc.address",
    "maxContainerLogSize": "max_container_log_line_size",
    "cniConfDir": "cni_conf_dir",
    "x509KeyPairStreaming": "x509_key_pair_streaming",
    "rootDir": "",
}
# The settings whose meaning is the same in every release.
LASTING = ("root", "state", "grpc.address", "containerd.snapshotter")
# The daemon's status, its list of plugins or its start shows these.
SHOWN_AT_THE_TOP = ("version", "imports", "root", "state", "disabled_plugins", "required_plugins")
ADDRESSES = ("address", "tcp_address", "stream_server_address", "stream_server_port")


def _ask(path: str, method: str) -> List[Tuple[int, bytes]]:
    return list(protobuf.fields(unix_grpc.ask(path, SECONDS, method)))


def plugins(path: str) -> Dict[str, Dict[str, Any]]:
    """Return each plugin that is not disabled, with its `error` and what it `exports`."""
    return {
        f"{protobuf.text(plugin, 1)}.{protobuf.text(plugin, 2)}": {
            "error": protobuf.text(plugin, 7, 2),
            "exports": protobuf.mapping(plugin, 5),
        }
        for _, plugin in _ask(path, INTROSPECTION + "Plugins")
    }


def read(path: str) -> LiveState:
    """Return the state of the containerd at this socket. Raise `OSError` if none answers."""
    pid, of_cri = cri.settings(path, SECONDS)
    loaded = plugins(path)
    values = dict(_named(of_cri or {}))
    if of_cri and CRI_IMAGES in loaded:
        # containerd 2 leaves its image settings out of the status, but some show elsewhere.
        for _, usage in _ask(path, "/runtime.v1.ImageService/ImageFsInfo")[:1]:
            values["snapshotter"] = os.path.basename(protobuf.text(usage, 2, 1))
        for number, warning in _ask(path, INTROSPECTION + "Server"):
            name = protobuf.text(warning, 1).partition("/cri-registry-")[2] if number == 4 else ""
            if name:
                values["registry." + name] = True
    return {
        "pid": pid,
        "has_cri": of_cri is not None,
        "values": values,
        "plugins": loaded,
        "listeners": listeners.of(pid),
    }


def _named(table: Dict[str, Any], prefix: str = "") -> Iterator[Tuple[str, Any]]:
    """Yield CRI's settings by dotted key. A registry's tables stay whole: their keys may be secret."""
    for key, value in table.items():
        is_free = prefix == "containerd.runtimes." or prefix.endswith(".options.")
        name = shown_key(key) if is_free else RENAMED.get(key, _snake_case(key))
        if isinstance(value, dict) and prefix != "registry." and not prefix.endswith(".options."):
            yield from _named(value, prefix + name + ".")
        elif name:
            yield prefix + name, value or None  # An empty list or a false option is as good as none.


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def differences(live: LiveState, copy: LiveState, dump: Dict[Key, str]) -> List[str]:
    """Return the keys in which the running daemon and its copy differ."""
    old, new = live["values"], copy["values"]
    both_have_cri = live["has_cri"] and copy["has_cri"]
    keys = [key for key in {**old, **new} if both_have_cri and old.get(key) != new.get(key)]
    for name in sorted({*live["plugins"], *copy["plugins"]}):
        before, after = live["plugins"].get(name), copy["plugins"].get(name)
        short = name.rpartition(".v1.")[2]
        is_proxy = ("proxy_plugins", short, "type") in dump
        if before is None or after is None:
            is_switched = name in dump.get(("disabled_plugins",), "") or (after and not is_proxy)
            keys.append("disabled_plugins" if is_switched else "proxy_plugins." + short)
        elif not (before["error"] or after["error"]) and _exports(live, name) != _exports(copy, name):
            keys.append("proxy_plugins." + short if is_proxy else f'plugins."{name}"')
    if _has_lost_its_database(live) or (_database(live) and _database(live) != _database(copy)):
        keys.append("root")
    return sorted(set(keys), key=lambda key: (key not in LASTING, key))


def _database(daemon: LiveState) -> str:
    return str(daemon["plugins"].get("io.containerd.metadata.v1.bolt", {}).get("exports", {}).get("path", ""))


def _exports(daemon: LiveState, plugin: str) -> Dict[str, str]:
    """Return a plugin's exports without the daemon's root, so that a new root is only one difference."""
    root = os.path.dirname(os.path.dirname(_database(daemon)))
    exports = daemon["plugins"][plugin]["exports"]
    return {key: value.replace(root + "/io.containerd.", "/", 1) for key, value in exports.items()}


def _has_lost_its_database(live: LiveState) -> bool:
    """Return whether `root` now leads away from the open database, through a link, mount or rename."""
    directory = f"/proc/{live['pid']}/fd/"
    is_open = any(is_same_file(directory + name, _database(live)) for name in os.listdir(directory))
    return not is_open and os.path.isabs(_database(live))


def parse_dump(text: str) -> Dict[Key, str]:
    """Return the unparsed values of `containerd config dump`, which prints each on one line."""
    values: Dict[Key, str] = {}
    table: Key = ()
    for line in map(str.strip, text.splitlines()):
        name, equals, value = line.partition(" = ")
        if line.startswith("["):
            table = _key(line.strip("[]"))
        elif equals:
            key = table + _key(name)
            values[key] = values[key] + value if key in values else value  # An array of tables.
    return values


def _key(text: str) -> Key:
    return tuple(part.strip("\"'") for part in re.findall(r""""[^"]*"|'[^']*'|[^.]+""", text))


def strings_in(value: str) -> List[str]:
    return [double or single for double, single in re.findall(r""""([^"]+)"|'([^']+)'""", value)]


def unconfirmed(
    path: str, live: LiveState, copy: LiveState, dump: Dict[Key, str], defaults: Dict[Key, str]
) -> List[Key]:
    """Return the non-default settings that the daemon at `path` cannot be seen to have or to lack."""
    is_2x = CRI_RUNTIME in copy["plugins"]
    shown = [
        *((name,) for name in SHOWN_AT_THE_TOP),
        ("proxy_plugins",),
        ("grpc", "address"),
        ("plugins", CRI_RUNTIME if is_2x else CRI),
        ("plugins", CRI_IMAGES, "snapshotter"),
        ("plugins", "io.containerd.internal.v1.opt"),
    ]
    listens_alike = not _new_listeners(live, copy, dump)
    found = []
    for key, value in dump.items():
        is_idle = key[0] == "plugins" and key[1] not in copy["plugins"]
        if is_idle or any(key[: len(prefix)] == prefix for prefix in shown):
            continue
        if key[-2:] == ("pinned_images", "sandbox"):
            pinned = _pinned_images(path)
            is_known = value.strip("\"'") in pinned if pinned else value == defaults.get(key)
        else:
            is_known = value == defaults.get(key) or (listens_alike and key[-1] in ADDRESSES)
        if not is_known:
            found.append(key)
    return found


def dropped(path: str, unit: str, live: LiveState, dump: Dict[Key, str], files: List[str]) -> List[str]:
    """Return the settings that the dump lacks, though the daemon at `path` shows their effect."""
    named, first_ephemeral = _addresses_in(dump), listeners.first_ephemeral_port()
    ports = [port for _, port in live["listeners"] if 0 < port < first_ephemeral]
    socket = os.stat(path)
    state = units.state_of(unit)
    is_main = state.get("MainPID") == str(live["pid"])
    config_path = dump.get(("plugins", CRI_IMAGES, "registry", "config_path"), "'-'")
    signs = {
        "oom_score": is_main
        and dump.get(("oom_score",)) == "0"
        and processes.read_proc(live["pid"], "oom_score_adj").strip() != state.get("OOMScoreAdjust"),
        "cgroup.path": is_main
        and not strings_in(dump.get(("cgroup", "path"), "'-'"))
        and processes.unit_of(live["pid"], ".service") != unit,
        "metrics.address or grpc.tcp_address": any(not re.search(rf"\b{port}\b", named) for port in ports),
        "debug.address": any("debug" in place and place not in named for place, _ in live["listeners"]),
        "grpc.uid": dump.get(("grpc", "uid"), str(socket.st_uid)) != str(socket.st_uid),
        "grpc.gid": dump.get(("grpc", "gid"), str(socket.st_gid)) != str(socket.st_gid),
        # containerd 2 shows nothing of it, so registries' files that would go unread are the only sign.
        "registry.config_path": not strings_in(config_path)
        and any(glob.glob(glob.escape(os.path.dirname(file)) + "/*/*/hosts.toml") for file in files),
    }
    return [key for key, is_seen in signs.items() if is_seen]


def _pinned_images(path: str) -> List[str]:
    """Return the pinned images, such as containerd 2's sandbox. The flag is the message's last field."""
    images = [image for _, image in _ask(path, "/runtime.v1.ImageService/ListImages")]
    return [
        name.decode("utf-8", "replace")
        for image in images
        if image.endswith(b"\x40\x01")
        for number, name in protobuf.fields(image)
        if number in (2, 3)
    ]


def _addresses_in(dump: Dict[Key, str]) -> str:
    return " ".join(value for key, value in dump.items() if key[-1] in ADDRESSES)


def _new_listeners(live: LiveState, copy: LiveState, dump: Dict[Key, str]) -> List[listeners.Address]:
    """Return the addresses that only the copy listens on, but for ephemeral ports."""
    named = _addresses_in(dump)
    return [
        (host, port)
        for host, port in copy["listeners"]
        if (host, port) not in live["listeners"] and (not port or re.search(rf"\b{port}\b", named))
    ]
