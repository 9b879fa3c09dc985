"""Compares the files of Docker and CRI-O with what the running daemon shows. No copy of these can run."""

import contextlib
import glob
import json
import os
import re
from typing import Any, Dict, List

from . import crio_api, docker_api, go_json, processes, stamps, unix_http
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
# Settings that name a file which the daemon opens only as it starts.
DOCKER_OPENS = ("seccomp-profile", "tlscacert", "tlscert", "tlskey", "init-path", "userland-proxy-path")
CRIO_OPENS = ("seccomp_profile", "blockio_config_file", "rdt_config_file", "signature_policy")
DATA_ROOT, DATABASE = "/var/lib/docker", "/volumes/metadata.db"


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
    daemon = docker_api.ask(unit)
    info = docker_api.get(daemon["facts"]["socket"], "/info")
    running, wanted = _shown_by_docker(info), _comparable(written)
    differing = [key for key in wanted if wanted[key] != running[key] and (key in RELOADED or not is_reload)]
    unseen = [key for key in RELOADED_UNSEEN if written.get(key)]
    is_default_same = (written.get("default-runtime") or "runc") == info["DefaultRuntime"]
    return {
        "differing": {path: differing},
        "unconfirmed": {path: unseen if is_reload and is_default_same else []},
        "settled": [path] if is_reload and is_default_same and not (differing or unseen) else [],
        **({} if is_reload else _at_dockers_start(tree, daemon["pid"], written, info["DockerRootDir"])),
    }


def _at_dockers_start(tree: Tree, pid: int, written: Dict[str, Any], running_root: str) -> Result:
    """What has changed behind its settings, though they may read the same."""
    argv = processes.read_proc(pid, "cmdline").split("\0")
    given = {**written, **processes.pick_flags(argv, ["data-root", *DOCKER_OPENS])}
    files = [given[key] for key in DOCKER_OPENS if str(given.get(key)).startswith("/")]
    of_users = "".join(re.findall(r"/\d+\.\d+$", running_root))  # Under userns-remap.
    database = (given.get("data-root") or DATA_ROOT) + of_users + DATABASE
    return {
        "settings": ["data-root"] * _holds_another(pid, database),
        "missing": [path for path in files if not os.path.exists(path)],
        "also_read": [path for path in files if stamps.is_newer(tree, {}, path, pid)],
    }


def _holds_another(pid: int, database: str) -> bool:
    """Whether the daemon's open database is no longer the file at this path."""
    for descriptor in glob.glob("/proc/{}/fd/*".format(pid)):
        with contextlib.suppress(OSError):
            if DATABASE in os.readlink(descriptor):
                return not (os.path.exists(database) and os.path.samefile(descriptor, database))
    return False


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
    pid, text = unix_http.get(socket, "/config")
    running = crio_api.tables(text.decode())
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
    files = [str(values.get(key)) for values in running.values() for key in CRIO_OPENS]
    changed = [path for path in files if path.startswith("/") and stamps.is_newer(tree, {}, path, pid)]
    return {"differing": differing, "also_read": changed}
