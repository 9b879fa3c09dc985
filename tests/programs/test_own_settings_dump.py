"""The real containerd shows that each value of gpu_containerd_config is in effect, whatever its files."""

import subprocess

import pytest
import tomli
from packaging.version import Version

import lab
from gpunode.fleet.session import settings_from
from gpunode.formats import toml
from gpunode.model.containerd_keys import keys
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, V2, V3, Host
from tests.support.own_settings import KATA, MIRROR, cri, login
from tests.support.software.containerd import version_line
from tests.support.software.distributions import handler

pytestmark = pytest.mark.lab

RELEASES = ("1.6", "1.7", "2")
GC, PROXY = "plugins.'io.containerd.gc.v1.scheduler'", "proxy_plugins.soci"
CONFIG = {
    **cri(
        registry={**MIRROR, **login()},
        sandbox_image="new/pause:2",
        stream_idle_timeout="1h0m0s",
        enable_selinux=True,
        cni={"bin_dir": "/srv/cni"},
        containerd={**KATA, "snapshotter": "native"},
    ),
    f"{GC}.deletion_threshold": 17,
    f"{PROXY}.address": "/run/soci.sock",
    f"{PROXY}.type": "snapshot",
    "oom_score": 0,
    "debug.level": "warn",
}
IMPORTS = 'imports = ["DIRECTORY/a.toml"]\noom_score = -999\n'
THEIRS = f"[{GC}]\nmutation_threshold = 7\n[{PROXY}]\ntype = 'snapshot'\n"
RUNC = {version: handler(version, "runc", "runc") for version in (2, 3)}
# The root file, then a drop-in.
FILES = {
    "empty": [""],
    "v2": ["version = 2\n" + RUNC[2]],
    "v2-without-runtimes": [f"version = 2\n[{V2}.registry.headers]\nA = ['b']\n"],
    "v2-drop-in": [f"version = 2\n{IMPORTS}{RUNC[2]}", f"version = 2\n{THEIRS}[{V2}]\nsandbox_image = 'a'\n"],
    "v3": [f"version = 3\n{RUNC[3]}[{V3}.cni]\nbin_dir = '/old'\n"],
    "v3-drop-in": [f"version = 3\n{IMPORTS}", f"version = 3\n{THEIRS}{RUNC[3]}"],
    "v2-with-v3-tables": [f"version = 2\n{RUNC[3]}"],
}


def printed(release, *arguments):
    done = subprocess.run([lab.containerd_binary(release), *arguments], capture_output=True, check=True)
    values = dict(toml.leaves(tomli.loads(done.stdout.decode())))
    values.pop(("imports",), None)
    if values.get((*keys.RUNTIME, "cni", "bin_dir")):  # At its start, that replaces the default bin_dirs.
        values.pop(keys.BIN_DIRS)
    # containerd 2 still prints what it has migrated away from.
    is_stale = lambda key: release == "2" and key[:2] == keys.CRI and keys.canonical(key) != key  # noqa: E731
    return {keys.canonical(key): value for key, value in values.items() if not is_stale(key) and value != []}


@pytest.mark.parametrize(
    ("release", "files"),
    [(one, name) for one in RELEASES for name in FILES if one == "2" or "v3" not in name],
)
@pytest.mark.parametrize("skip", [[], ["runtime-not-registered"]], ids=["with-nvidia", "alone"])
def test_each_value_is_in_effect_and_then_gone(tmp_path, release, files, skip):
    host = Host(tmp_path / "host")
    root, *drop_ins = FILES[files]
    host.containerd(root.replace("DIRECTORY/", ""))
    host.state["versions"]["/usr/bin/containerd"] = version_line(release)
    for text in drop_ins:
        host.write("/etc/containerd/a.toml", text)
    dump = lambda: printed(release, "--config", host.path(CONTAINERD_CONFIG), "config", "dump")  # noqa: E731
    settings, before = {"allow": "disrupt", "skip": skip}, dump()

    host.write_plan(containerd_config=CONFIG, **settings)
    wanted, now = settings_from({"gpu_containerd_config": CONFIG}).containerd_config, dump()
    now[keys.BIN_DIRS] = [now[keys.BIN_DIRS]] if isinstance(now[keys.BIN_DIRS], str) else now[keys.BIN_DIRS]
    assert {key: now.get(key) for key in wanted} == wanted
    assert now[(*keys.RUNTIMES, "runc", "runtime_type")]
    assert not host.runs(nvidia=RUNTIME).plan(containerd_config=CONFIG, **settings).files

    host.write_plan(**settings)
    but_runtimes = lambda values: {k: v for k, v in values.items() if k[4:5] not in (("runc",), ("nvidia",))}  # noqa: E731
    assert but_runtimes(dump()) == but_runtimes(before)


@pytest.mark.parametrize("release", RELEASES)
def test_the_table_of_keys_agrees_with_the_defaults_of_each_release(release):
    number = Version(version_line(release).split()[2].lstrip("v").partition("~")[0].partition("+")[0])
    defaults = printed(release, "config", "default")
    types = {bool: "b", int: "i", float: "f", list: "l", str: ""}
    for key, value in defaults.items():
        if key != ("version",) and not {"default_runtime", "untrusted_workload_runtime"} & {*key}:
            known = keys.known(key)
            assert known and known.is_read_by(number), key
            assert known.type in (types[type(value)], "a", "t") or key == keys.BIN_DIRS, key
    plain = (one for one in keys.all_known() if "*" not in one.pattern and one.type not in ("l", "t"))
    lacking = {one.pattern[1] for one in plain if one.is_read_by(number) and one.pattern not in defaults}
    assert lacking <= {"io.containerd.snapshotter.v1.zfs"}  # Debian builds 2.x without it.
