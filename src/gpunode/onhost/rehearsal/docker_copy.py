"""Starts a second dockerd in a sandbox, with storage of its own and no network, and says how that went."""

import contextlib
import json
import os
import re
from functools import partial
from typing import Any, Dict, List

from ..engines import docker_api, docker_settings, services, unix_http
from ..engines.services import EngineRequest
from ..system.tree import Tree
from . import launches, listeners, sandbox
from .launches import DIRECTORY, SECONDS, Launch

SOCKET = DIRECTORY + "/docker.sock"
OWN = {
    "data-root": DIRECTORY + "/data",
    "exec-root": DIRECTORY + "/run",
    "pidfile": DIRECTORY + "/docker.pid",
    "host": "unix://" + SOCKET,
    "storage-driver": "vfs",
    "bridge": "none",
    "iptables": "false",
    "ip-forward": "false",
}
# As flags and as keys: what `OWN` replaces or contradicts, and what would have it wait for another daemon.
LEFT_OUT = (
    *OWN,
    *("H", "hosts", "g", "graph", "p", "s", "storage-opt", "storage-opts", "feature", "features"),
    docker_settings.SNAPSHOTTER,
    *("b", "bip", "bip6", "icc", "ip6tables", "firewall-backend", "cluster-advertise", "cluster-store"),
    *("containerd", "cri-containerd", "authorization-plugin", "authorization-plugins"),
    *("tls", "tlsverify"),
)
GROUP = ("group", "G")  # Of the socket, which under `-H fd://` is systemd's to make.
TCP_HOST = re.compile(r"(?:-H[ =]?|--host[ =]|')tcp://([\w.-]*|\[[\w:]+\]):(\d+)")
LOGGING = ("log-driver", "log-opt", "log-opts")
BUILT_IN_LOGS = (
    *("awslogs", "fluentd", "gcplogs", "gelf", "journald", "json-file", "local", "logentries", "none"),
    *("splunk", "syslog"),
)


def rehearse(tree: Tree, request: EngineRequest, files: List[sandbox.File]) -> Dict[str, Any]:
    """Start a copy, and return its `failure` and the settings that differ. Raise `sandbox.Unavailable`."""
    launch = launches.of_unit(tree, request["unit"])
    if not launch.is_of("dockerd"):
        raise sandbox.Unavailable("another program starts its dockerd")
    path = tree.resolve(request["rehearsal"]["inputs"][0])
    planned = [file.content or b"" for file in files if file.path == path]
    try:
        values = docker_settings.parse(planned[0].decode() if planned else tree.text_or_empty(path))
    except ValueError as error:
        raise sandbox.Unavailable(f"{path} is not JSON") from error
    daemon, live = docker_api.ask(request["unit"]), {}
    with contextlib.suppress(OSError, ValueError, LookupError):
        live = docker_api.get(daemon["facts"]["socket"], "/info")
    log = {**values, **launch.flags(["log-driver"])}.get("log-driver") or "none"
    is_plugin = log not in BUILT_IN_LOGS
    # A log driver that is a plugin lies in the real storage, so the running daemon must vouch for it.
    if is_plugin and live and not {log, f"{log}:latest"} & set(live["Plugins"]["Log"] or []):
        return {"failure": "its log-driver is neither built in nor an enabled plugin"}
    hosts = f"{' '.join(launch.argv)} {values.get('hosts')}"
    left_out = [*LEFT_OUT, *(LOGGING if is_plugin else ()), *(GROUP if "fd://" in hosts else ())]
    kept = {key: value for key, value in values.items() if key not in left_out}
    reply = _start(launch.without(left_out), path, kept, files)
    if "failure" in reply:
        if "failure" in _start(launch._replace(argv=launch.argv[:1]), path, {}, []):
            raise sandbox.Unavailable("this dockerd does not start in isolation: " + reply["failure"])
        return reply
    failure = services.health_problem(request, docker_api.handlers_in(reply["info"])) or ""
    if not live:
        return {"failure": failure}
    wanted = reply["listeners"] + [(host.strip("[]"), int(port)) for host, port in TCP_HOST.findall(hosts)]
    before, after = docker_settings.shown(live), docker_settings.shown(reply["info"])
    return {
        "failure": failure or listeners.blocker(wanted, hosts + str(values), daemon["pid"]),
        "unlike_copy": [key for key in before if key not in left_out and before[key] != after[key]],
    }


def _start(launch: Launch, path: str, values: Dict[str, Any], files: List[sandbox.File]) -> sandbox.Reply:
    text = json.dumps(values)
    paths = launch.paths() + launches.named_paths(text)
    config = sandbox.File(path, text.encode())
    return sandbox.call(partial(_run, launch, path), paths, [*files, config], SECONDS)


def _run(launch: Launch, path: str) -> sandbox.Reply:
    # Where dockerd sees a containerd's socket, it waits for that one and does not start its own.
    for directory in filter(os.path.isdir, ("/run/containerd", "/run/docker")):
        sandbox.cover(directory)
    flags = ["--{}={}".format(*pair) for pair in [*OWN.items(), ("config-file", path)]]
    return launch.until(flags, _ask)


def _ask() -> sandbox.Reply:
    pid, info = unix_http.get(SOCKET, "/info", SECONDS)
    return {"info": json.loads(info.decode()), "listeners": listeners.of(pid)}
