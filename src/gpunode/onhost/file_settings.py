"""Compares the files of Docker and CRI-O with what the running daemon shows. No copy of these can run."""

import contextlib
import json
import os
from typing import Any, Dict, List

from . import crio_api, docker_api, go_json, unix_http
from .masking import shown_key
from .tree import Tree

Result = Dict[str, Any]

# What a reload of Docker loads, by whether the daemon shows it.
RELOADED = (
    *("authorization-plugins", "debug", "insecure-registries", "labels", "live-restore"),
    *("registry-mirrors", "runtimes"),
)
RELOADED_UNSEEN = (
    *("allow-nondistributable-artifacts", "default-cgroupns-mode", "default-ipc-mode", "default-shm-size"),
    *("features", "network-diagnostic-port", "nri-opts"),
)
LOOPBACK = ("127.0.0.0/8", "::1/128")  # Docker counts these as insecure unasked.


def compare(tree: Tree, order: Dict[str, Any]) -> Result:
    """Returns the `differing` keys of each file, and any file that is `settled`. Empty if it cannot tell."""
    api, _, place = order["socket"].partition(":")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if api == "docker":
            return _of_docker(tree, order["rehearsal"]["inputs"][0], place, order["how"] == "reload")
        if api == "crio":
            return _of_crio(tree, order["rehearsal"]["inputs"], place)
    return {}


def _of_docker(tree: Tree, path: str, unit: str, is_reload: bool) -> Result:
    text = tree.read(path).decode("utf-8").lstrip("\ufeff").strip()
    written = go_json.merged(json.loads(text or "{}", object_pairs_hook=go_json.Pairs))
    info = docker_api.get(docker_api.ask(unit)["facts"]["socket"], "/info")
    running, wanted = _shown_by_docker(info), _comparable(written)
    differing = [key for key in wanted if wanted[key] != running[key] and (key in RELOADED or not is_reload)]
    unseen = [key for key in RELOADED_UNSEEN if written.get(key)]
    is_default_same = (written.get("default-runtime") or "runc") == info["DefaultRuntime"]
    return {
        "differing": {path: differing},
        "unconfirmed": {path: unseen if is_reload and is_default_same else []},
        "settled": [path] if is_reload and is_default_same and not (differing or unseen) else [],
    }


def _others_runtimes(runtimes: Dict[str, Any]) -> Dict[str, Any]:
    return {
        name: [entry.get("path") or "", entry.get("runtimeArgs") or []]
        for name, entry in runtimes.items()
        if name != "runc" and not name.startswith(("nvidia", "io.containerd."))
    }


def _shown_by_docker(info: Dict[str, Any]) -> Dict[str, Any]:
    registries = info["RegistryConfig"]
    insecure = [name for name, one in (registries.get("IndexConfigs") or {}).items() if not one["Secure"]]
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
    }


def _comparable(written: Dict[str, Any]) -> Dict[str, Any]:
    """In the form of `_shown_by_docker`. A key that is not written may have its value from a flag."""
    values = {
        "authorization-plugins": written.get("authorization-plugins") or [],
        "runtimes": _others_runtimes(written.get("runtimes") or {}),
    }
    for key, value in written.items():
        if key in ("debug", "live-restore", "log-driver", "storage-driver"):
            values[key] = value
        elif key == "data-root":
            values[key] = os.path.realpath(value)
        elif key == "labels":
            values[key] = set(value)
        elif key == "insecure-registries":
            values[key] = {*(name.rpartition("://")[2] for name in value), *LOOPBACK}
        elif key == "registry-mirrors":
            values[key] = [url.rstrip("/") for url in value]
        elif key == "exec-opts":
            values.update((key, one.partition("=")[2]) for one in value if "cgroupdriver" in one)
    return values


def _of_crio(tree: Tree, inputs: List[str], socket: str) -> Result:
    """No file is settled: after a SIGHUP, CRI-O shows settings that it does not use."""
    running = crio_api.tables(unix_http.get(socket, "/config")[1].decode())
    last = {
        (table, key): (path, value)
        for path in inputs
        if not os.access(path, os.X_OK)  # Not the program, nor a folder.
        for table, values in crio_api.tables(tree.text_or_empty(path)).items()
        for key, value in values.items()
        if table.partition(".")[0] == "crio" and not table.startswith(crio_api.HANDLER + "nvidia")
    }
    differing: Dict[str, List[str]] = {}
    for (table, key), (path, value) in last.items():
        if value and running.get(table, {}).get(key, value) != value:
            differing.setdefault(path, []).append(".".join(map(shown_key, [*table.split("."), key])))
    return {"differing": differing}
