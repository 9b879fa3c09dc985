"""Starts a second containerd in a sandbox, and reads its settings and handlers."""

import glob
import os
import re
import subprocess
from functools import partial
from typing import Any, Dict, List, NamedTuple, Optional

from ..engines import cri
from . import containerd_settings, launches, sandbox
from .containerd_settings import CRI, Key, strings_in
from .launches import SECONDS, Launch

CONFIG = "/etc/containerd/config.toml"
CGROUPS = "/sys/fs/cgroup"
# Other snapshotters may need a device, a helper, or the file system that the real directory lies on.
PLAIN_SNAPSHOTTERS = ("native", "overlayfs")
SNAPSHOTTER = "io.containerd.snapshotter.v1."

Dump = Dict[Key, str]


class Copy(NamedTuple):
    failure: str  # Why it did not start, in its own words. Empty if it did.
    dump: Dump
    answer: Dict[str, Any]  # As from `cri.ask`.
    state: Optional[containerd_settings.LiveState]
    left_out: List[str]  # The snapshotters that it had to do without.


def start(launch: Launch, socket: str, inputs: List[str], files: List[sandbox.File]) -> Copy:
    """Run a copy on the host's files, with `files` laid over them. Raise `sandbox.Unavailable`."""
    paths = launch.paths() + inputs
    # The configuration names the mounts that the daemon needs, and the directories that it must not see.
    printed = sandbox.call(partial(_print, launch, "dump"), paths, files, SECONDS)
    if "failure" in printed:
        return Copy(printed["failure"], {}, {}, None, [])
    dump = containerd_settings.parse_dump(printed["text"])
    paths += [os.path.join(launch.directory, path) for value in dump.values() for path in strings_in(value)]
    socket = _setting(launch, dump, ("grpc", "address"), "address", "a") or socket
    reply = sandbox.call(partial(_run, launch, dump, socket), paths, files, SECONDS)
    left_out = reply.get("lacks", [])
    if left_out:
        config = os.path.join(launch.directory, _setting(launch, {}, (), "config", "c") or CONFIG)
        files = [*files, sandbox.File(config, _without(printed["text"], left_out).encode())]
        reply = sandbox.call(partial(_run, launch, dump, socket), paths, files, SECONDS)
        if "lacks" in reply:
            raise sandbox.Unavailable(f"its {reply['lacks'][0]} snapshotter needs the real storage")
    return Copy(reply.get("failure", ""), dump, reply.get("answer", {}), reply.get("revealed"), left_out)


def _without(dump: str, snapshotters: List[str]) -> str:
    """Return the same settings as one file, with these snapshotters disabled and `native` in their place."""
    names = "".join(f'"{SNAPSHOTTER}{name}", ' for name in snapshotters)
    dump = re.sub(r"(?m)^imports = .*", "", dump)
    dump = re.sub(r"(?m)^disabled_plugins = \[", r"\g<0>" + names, dump)
    return re.sub(r"(?m)^( *snapshotter = ).({}).$".format("|".join(snapshotters)), r'\1"native"', dump)


def defaults(launch: Launch) -> Dump:
    printed = sandbox.call(partial(_print, launch, "default"), launch.paths(), [], SECONDS)
    return containerd_settings.parse_dump(printed.get("text", ""))


def _setting(launch: Launch, dump: Dump, key: Key, *flags: str) -> str:
    """Return a setting's value from the command line, or else from the configuration."""
    return "".join([*launch.flags(list(flags)).values(), *strings_in(dump.get(key, ""))][:1])


def _print(launch: Launch, which: str) -> sandbox.Reply:
    child = launch.spawn(["config", which], subprocess.PIPE)
    text = child.communicate()[0].decode("utf-8", "replace")
    return launches.exited(child.returncode) if child.returncode else {"text": text}


def _run(launch: Launch, dump: Dump, socket: str) -> sandbox.Reply:
    os.chdir(launch.directory)
    _cover_data(launch, dump)
    return launch.until([], partial(_ask, socket))


def _ask(socket: str) -> Optional[sandbox.Reply]:
    plugins = containerd_settings.plugins(socket)
    plugin = plugins.get(CRI)
    if plugin and plugin["error"]:
        lacks = _lacking_storage(plugins)
        if lacks:
            return {"lacks": lacks}
        return launches.failure("its CRI plugin did not load: " + plugin["error"])
    answer = cri.ask(socket)
    if plugins and (plugin is None or "error" not in answer):
        return {"answer": answer, "revealed": containerd_settings.read(socket)}
    return None


def _lacking_storage(plugins: Dict[str, Dict[str, Any]]) -> List[str]:
    """Return the snapshotters that failed for want of real storage, and made CRI fail too."""
    of_cri = plugins[CRI]["error"]
    names = [name[len(SNAPSHOTTER) :] for name in plugins if name.startswith(SNAPSHOTTER)]
    errors = {name: plugins[SNAPSHOTTER + name]["error"] for name in names}
    return [
        name
        for name, error in errors.items()
        if error and "not configured" not in error and name not in PLAIN_SNAPSHOTTERS
        if error in of_cri or re.search(rf"snapshotter \W*{name}\b", of_cri)
    ]


def _cover_data(launch: Launch, dump: Dump) -> None:
    """Hide the host's containers and images from the copy, which would try to take them over."""
    homes = [_setting(launch, dump, (name,), name) for name in ("root", "state")]
    directories = [path for home in homes for path in glob.glob(glob.escape(home) + "/io.containerd.*")]
    for key, value in dump.items():
        # NRI would run the programs in its plugin_path.
        if key[-1] in ("root_path", "plugin_path"):
            directories += strings_in(value)
    for directory in filter(os.path.isdir, directories):
        sandbox.cover(directory)
    for name in strings_in(dump.get(("cgroup", "path"), "")):
        if os.path.isfile(f"{CGROUPS}/{name}/cgroup.procs"):
            sandbox.cover(f"{CGROUPS}/{name}")  # It writes its PID into a plain file instead.
            open(f"{CGROUPS}/{name}/cgroup.procs", "wb").close()
