"""A comparison of daemon.json with what a running dockerd shows. The values stay on the host."""

import json
import os
import re
from typing import Any, Dict, List

from ..encoding import without_mark
from ..system import go_json

# What a reload of Docker loads, by whether the daemon shows it.
RELOADED = (
    *("authorization-plugins", "debug", "insecure-registries", "labels", "live-restore"),
    *("registry-mirrors", "runtimes"),
)
RELOADED_UNSEEN = (
    *("allow-nondistributable-artifacts", "default-cgroupns-mode", "default-ipc-mode", "default-shm-size"),
    *("features", "network-diagnostic-port", "nri-opts"),
)
SNAPSHOTTER = "containerd-snapshotter"
LOOPBACK = ("127.0.0.0/8", "::1/128")  # Docker counts these as insecure unasked.


def parse(text: str) -> Dict[str, Any]:
    """Parse daemon.json as dockerd does, or raise `ValueError`."""
    pairs = json.loads(without_mark(text).strip() or "{}", object_pairs_hook=go_json.Pairs)
    if not isinstance(pairs, go_json.Pairs):
        raise ValueError("it is not a JSON object")
    return go_json.merged(pairs)


def differing(written: Dict[str, Any], info: Dict[str, Any], is_reload: bool) -> List[str]:
    """Return the keys that a reload or restart would change, but for nvidia's runtimes and the default."""
    running, wanted = shown(info), _comparable(written)
    # From Docker 29 on, a daemon with no such key goes by what its data-root holds.
    if int(re.findall(r"\d+", info["ServerVersion"] + ".99")[0]) < 29:
        wanted.setdefault(SNAPSHOTTER, False)
    return [key for key in wanted if wanted[key] != running[key] and (key in RELOADED or not is_reload)]


def unseen(written: Dict[str, Any]) -> List[str]:
    """Return the keys that a reload would load, and whose values the daemon does not show."""
    return [key for key in RELOADED_UNSEEN if written.get(key)]


def _others_runtimes(runtimes: Dict[str, Any]) -> Dict[str, Any]:
    return {
        name: [entry.get("path") or "", entry.get("runtimeArgs") or []]
        for name, entry in runtimes.items()
        if name != "runc" and not name.startswith(("nvidia", "io.containerd."))
    }


def shown(info: Dict[str, Any]) -> Dict[str, Any]:
    registries = info["RegistryConfig"]
    insecure = [name for name, index in (registries.get("IndexConfigs") or {}).items() if not index["Secure"]]
    return {
        "authorization-plugins": info["Plugins"].get("Authorization") or [],
        "data-root": os.path.realpath(info["DockerRootDir"]),
        "debug": info["Debug"],
        "exec-opts": info["CgroupDriver"],
        "insecure-registries": {*insecure, *(registries.get("InsecureRegistryCIDRs") or []), *LOOPBACK},
        "labels": set(info["Labels"] or []),
        "live-restore": info["LiveRestoreEnabled"],
        "log-driver": info["LoggingDriver"],
        "registry-mirrors": [url.rstrip("/") for url in registries.get("Mirrors") or []],
        "runtimes": _others_runtimes(info["Runtimes"]),
        "storage-driver": info["Driver"],
        "userns-remap": "name=userns" in (info.get("SecurityOptions") or []),
        SNAPSHOTTER: "io.containerd.snapshotter" in str(info.get("DriverStatus")),
    }


def _comparable(written: Dict[str, Any]) -> Dict[str, Any]:
    """Return the written settings in the form of `shown`. An unwritten key may be set by a flag."""
    values = {
        "authorization-plugins": written.get("authorization-plugins") or [],
        "runtimes": _others_runtimes(written.get("runtimes") or {}),
    }
    for key, value in written.items():
        if key in ("debug", "live-restore", "log-driver", "storage-driver"):
            values[key] = value
        elif key == "userns-remap":
            values[key] = bool(value)
        elif key == "features" and SNAPSHOTTER in value:
            values[SNAPSHOTTER] = value[SNAPSHOTTER]
        elif key == "data-root":
            values[key] = os.path.realpath(value)
        elif key == "labels":
            values[key] = set(value)
        elif key == "insecure-registries":
            values[key] = {*(name.rpartition("://")[2] for name in value), *LOOPBACK}
        elif key == "registry-mirrors":
            values[key] = [url.rstrip("/") for url in value]
        elif key == "exec-opts":
            values.update((key, option.partition("=")[2]) for option in value if "cgroupdriver" in option)
    return values
