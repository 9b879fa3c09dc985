"""What the real containerd of each release makes of a tree's files.

Debian has no 2.3, so that one takes part only where GPUNODE_CONTAINERD_2_3 names its binary.
"""

import os
import subprocess
from dataclasses import dataclass
from functools import cache

import tomli

import lab
from gpunode.formats import toml
from tests.support.hosts import CONTAINERD_CONFIG

_NEWEST = os.environ.get("GPUNODE_CONTAINERD_2_3")
RELEASES_2 = ("2", "2.3") if _NEWEST else ("2",)
RELEASES = ("1.6", "1.7", *RELEASES_2)
RUNC_SHIM = "io.containerd.runc.v2"


@cache
def _binary(release):
    return _NEWEST if release == "2.3" else lab.containerd_binary(release)


@dataclass
class Dump:
    rest: dict
    default: str
    runtimes: dict


@cache
def version_line(release):
    return subprocess.run([_binary(release), "--version"], capture_output=True, text=True).stdout


def try_dump(release, tree):
    """None if it refuses them."""
    path = tree.path(CONTAINERD_CONFIG)
    command = [_binary(release), "--config", path if path.exists() else os.devnull, "config", "dump"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=tree.root)
    if done.returncode != 0:
        return None
    config = tomli.loads(done.stdout)
    config.pop("imports", None)  # 1.x lists them in random order, the root file among them.
    plugins = config["plugins"]
    cri = (plugins["io.containerd.cri.v1.runtime" if release in RELEASES_2 else "io.containerd.grpc.v1.cri"])[
        "containerd"
    ]
    # A zero value means the same as none, and containerd fills in the sandboxer as it starts.
    runtimes = {
        name: {key: value for key, value in toml.leaves(runtime) if value and value != "podsandbox"}
        for name, runtime in cri.pop("runtimes").items()
    }
    return Dump(config, cri.pop("default_runtime_name"), runtimes)


def dump(release, tree):
    found = try_dump(release, tree)
    assert found, f"containerd {release} refuses:\n{tree.read_bytes(CONTAINERD_CONFIG)!r}"
    return found
