"""Queries a running dockerd with the calls behind `docker info` and `docker ps`."""

import contextlib
import json
import os
import re
from typing import Any, Dict, List, Optional

from ..system import processes
from ..system.tree import Tree
from . import docker_hook, docker_settings, unix_http

SECONDS = 10
CONFIG = "/etc/docker/daemon.json"
# dockerd also listens for its own plugins and network helpers.
NOT_THE_API = re.compile(r"/(libnetwork|swarm|plugins|containerd)/|/metrics\.sock$")


def ask(unit: str, with_names: bool = False) -> Dict[str, Any]:
    """Query the dockerd of this unit. Connecting to docker.socket instead would start a stopped one."""
    daemons = [daemon for daemon in processes.find("dockerd", []) if daemon["unit"] == unit.lstrip("/")]
    pid = next((daemon["pid"] for daemon in daemons if daemon["uid"] == 0), None)
    if pid is None:
        return {"error": "dockerd is not running"}
    answer: Dict[str, Any] = {"error": "dockerd listens on no Unix socket"}
    for socket in _sockets_of(pid):
        try:
            return dict(_describe(socket, pid, with_names), pid=pid)
        except OSError as error:
            answer = {"error": error.strerror or str(error)}
        except (ValueError, LookupError, TypeError, AttributeError):
            answer = {"error": "the answer does not come from Docker"}
    return answer


def get(socket: str, resource: str) -> Any:
    return json.loads(unix_http.get(socket, resource, SECONDS)[1].decode())


def inspect(socket: str, container: str) -> Optional[Dict[str, Any]]:
    """Return what `docker inspect` shows, or None if the container has been removed."""
    try:
        return dict(get(socket, f"/containers/{container}/json"))
    except OSError:
        return None


def _sockets_of(pid: int) -> List[str]:
    try:
        paths = processes.unix_listeners(pid, processes.open_files(pid))
    except OSError:
        return []
    return [path for path in paths if path.startswith("/") and not NOT_THE_API.search(path)]


def _describe(socket: str, pid: int, with_names: bool) -> Dict[str, Any]:
    """Return the handlers and a few facts. The rest may hold proxy passwords and containers' commands."""
    listener, body = unix_http.get(socket, "/info", SECONDS)
    if listener != pid and processes.read_proc(listener, "comm").strip() == "dockerd":
        raise OSError("another dockerd listens on " + socket)
    info = json.loads(body.decode())
    facts = {"socket": socket, "version": info["ServerVersion"], "live-restore": info["LiveRestoreEnabled"]}
    if with_names:
        listed = get(socket, "/containers/json")
        facts["names"] = {entry["Id"]: "".join(entry["Names"][:1]).lstrip("/") for entry in listed}
        facts["late_hook"] = docker_hook.late_hook(pid)
        facts["has_loaded_its_file"] = _has_loaded_its_file(pid, info)
    return dict(handlers_in(info), facts=facts)


def _has_loaded_its_file(pid: int, info: Dict[str, Any]) -> bool:
    """Return whether a reload is known to change nothing but the nvidia runtimes and the default."""
    flags = processes.pick_flags(processes.read_proc(pid, "cmdline").split("\0"), ["config-file"])
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        path = os.path.join(os.readlink(f"/proc/{pid}/cwd"), flags.get("config-file") or CONFIG)
        written = docker_settings.parse(Tree().text_or_empty(path))
        differing = docker_settings.differing(written, info, is_reload=True)
        return not (differing or docker_settings.unseen(written))
    return False


def handlers_in(info: Dict[str, Any]) -> Dict[str, Any]:
    handlers = {
        name: {
            "shim": "io.containerd.runc.v2",
            "binary": runtime.get("path") or "",
            "systemd_cgroup": info["CgroupDriver"] == "systemd",
            "no_pivot": False,
        }
        for name, runtime in info["Runtimes"].items()
    }
    return {"default": info["DefaultRuntime"], "handlers": handlers}
