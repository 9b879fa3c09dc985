"""Compares the files of Docker and CRI-O with what the running daemon shows."""

import contextlib
import glob
import os
import re
from typing import Any, Dict, List

from ..engines import crio_api, docker_api, docker_settings, unix_http
from ..journal import change_times
from ..redact.masking import shown_key
from ..system import processes
from ..system.tree import Tree

Result = Dict[str, Any]

# Settings that name a file which the daemon opens only as it starts.
DOCKER_OPENS = ("seccomp-profile", "tlscacert", "tlscert", "tlskey", "init-path", "userland-proxy-path")
CRIO_OPENS = ("seccomp_profile", "blockio_config_file", "rdt_config_file", "signature_policy")
REGISTRIES = "/etc/containers/registries.conf.d"
DATA_ROOT, DATABASE = "/var/lib/docker", "/volumes/metadata.db"


def compare(tree: Tree, request: Dict[str, Any]) -> Result:
    """Return the `differing` keys of each file, or nothing if they cannot be determined."""
    api, _, place = request["socket"].partition(":")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if api == "docker":
            return _of_docker(tree, request["rehearsal"]["inputs"][0], place, request["how"] == "reload")
        if api == "crio":
            return _of_crio(tree, request["rehearsal"]["inputs"], place)
    return {}


def _of_docker(tree: Tree, path: str, unit: str, is_reload: bool) -> Result:
    written, daemon = docker_settings.parse(tree.text_or_empty(path)), docker_api.ask(unit)
    info = docker_api.get(daemon["facts"]["socket"], "/info")
    flags = processes.read_proc(daemon["pid"], "cmdline")
    differing = docker_settings.differing(written, info, is_reload)
    differing = [key for key in differing if key != docker_settings.SNAPSHOTTER or key not in flags]
    return {
        "differing": {path: differing},
        "unconfirmed": {path: docker_settings.unseen(written) if is_reload else []},
        **({} if is_reload else _changed_since_start(tree, daemon["pid"], written, info["DockerRootDir"])),
    }


def _changed_since_start(tree: Tree, pid: int, written: Dict[str, Any], running_root: str) -> Result:
    """Return what has changed behind dockerd's settings, even where those read the same."""
    argv = processes.read_proc(pid, "cmdline").split("\0")
    given = {**written, **processes.pick_flags(argv, ["data-root", *DOCKER_OPENS])}
    files = [given[key] for key in DOCKER_OPENS if str(given.get(key)).startswith("/")]
    remap_suffix = "".join(re.findall(r"/\d+\.\d+$", running_root))  # Under userns-remap.
    database = (given.get("data-root") or DATA_ROOT) + remap_suffix + DATABASE
    return {
        "settings": ["data-root"] if _is_database_replaced(pid, database) else [],
        "missing": [path for path in files if not os.path.exists(path)],
        "also_read": [path for path in files if change_times.is_newer(tree, {}, path, pid)],
    }


def _is_database_replaced(pid: int, database: str) -> bool:
    """Return whether the daemon's open database is no longer the file at this path."""
    for descriptor in glob.glob(f"/proc/{pid}/fd/*"):
        with contextlib.suppress(OSError):
            if DATABASE in os.readlink(descriptor):
                return not (os.path.exists(database) and os.path.samefile(descriptor, database))
    return False


def of_crio_text(text: str) -> Dict[str, Any]:
    """Return CRI-O's settings by their dotted keys, but for those of the nvidia handlers."""
    return {
        ".".join(map(shown_key, [*table.split("."), key])): value
        for table, values in crio_api.tables(text).items()
        for key, value in values.items()
        if table.partition(".")[0] == "crio" and not table.startswith(crio_api.HANDLER + "nvidia")
    }


def _of_crio(tree: Tree, inputs: List[str], socket: str) -> Result:
    """Compare CRI-O's files. None counts as settled: after a SIGHUP it shows settings it does not use."""
    pid, text = unix_http.get(socket, "/config")
    running = of_crio_text(text.decode())
    last = {
        key: (path, value)
        for path in inputs
        if not os.access(path, os.X_OK)  # Not the program, nor a directory.
        for key, value in of_crio_text(tree.text_or_empty(path)).items()
    }
    differing: Dict[str, List[str]] = {}
    for key, (path, value) in last.items():
        if value and running.get(key, value) != value:
            differing.setdefault(path, []).append(key)
    files = [str(value) for key, value in running.items() if key.rpartition(".")[2] in CRIO_OPENS]
    files += tree.glob(REGISTRIES + "/*.conf") + ([REGISTRIES] if os.path.isdir(REGISTRIES) else [])
    changed = [path for path in files if path.startswith("/") and change_times.is_newer(tree, {}, path, pid)]
    return {"differing": differing, "also_read": changed}
