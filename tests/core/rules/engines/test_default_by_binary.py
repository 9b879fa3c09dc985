"""The default runtime is recognized by the binary that it runs, whatever its name and table."""

import json

import pytest

from gpunode.formats import toml
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, V2
from tests.support.software.distributions import OLD, STOCK, handler, k0s, microk8s
from tests.support.software.docker import answers, docker

UNWANTED, WANTED, REJECTED = (
    "default-runtime-unwanted",
    "nvidia-not-default-runtime",
    "containerd-config-rejected",
)
SHIM, OLD_SHIM = (
    'runtime_type = "io.containerd.runc.v2"\n',
    'runtime_type = "io.containerd.runtime.v1.linux"\n',
)
RUNC = f"[{V2}.containerd.runtimes.runc]\n{SHIM}"
BOTH = f"version = 2\n{RUNC}{handler(2, RUNTIME)}"


def old_table(binary=RUNTIME, name="default_runtime"):
    return f'[{V2}.containerd.{name}]\n{SHIM}[{V2}.containerd.{name}.options]\nBinaryName = "{binary}"\n'


ON_THE_TOOLKIT = {
    "old table": ("default", BOTH + old_table()),
    "old table on the old shim": (
        "default",
        f'{BOTH}[{V2}.containerd.default_runtime]\n{OLD_SHIM}runtime_engine = "{RUNTIME}"\n',
    ),
    "runc itself": ("runc", f"version = 2\n{handler(2, RUNTIME, 'runc')}{handler(2, RUNTIME)}"),
    "another name": (
        "gpu",
        f'{BOTH}{handler(2, RUNTIME, "gpu")}[{V2}.containerd]\ndefault_runtime_name = "gpu"\n',
    ),
}


@pytest.mark.parametrize("case", ON_THE_TOOLKIT)
def test_a_default_that_runs_the_toolkit_counts_as_nvidia(host, case):
    name, config = ON_THE_TOOLKIT[case]
    running = host.containerd(config, "1.6.20").start_now().runs(name, nvidia=RUNTIME).live["handlers"]
    running[name] = running["nvidia"]
    assert host.rules(default_runtime=True) == set()
    assert RUNTIME in host.finding(UNWANTED, default_runtime=False).evidence
    assert host.write_plan(default_runtime=False).restarts
    assert host.rules(default_runtime=False) == {"runtime-restart-pending"}
    assert (
        host.runs("default" if name == "default" else "runc", nvidia=RUNTIME).rules(default_runtime=False)
        == set()
    )


def test_an_old_table_on_runc_beats_the_name_beside_it(host):
    named = f'[{V2}.containerd]\ndefault_runtime_name = "nvidia"\n'
    host.containerd(BOTH + named + old_table("runc"), "1.6.20").runs("default", nvidia=RUNTIME)
    assert host.rules(default_runtime=False) == set()
    assert "default_runtime table" in host.finding(WANTED, default_runtime=True).blocked_reason


def test_containerd_2_ignores_the_old_table(host):
    host.containerd(BOTH + old_table(), "2.1.4").runs(nvidia=RUNTIME)
    assert UNWANTED not in host.rules(default_runtime=False)
    assert WANTED in host.rules(default_runtime=True)


@pytest.mark.parametrize("wanted", [True, False])
def test_a_tree_with_the_old_table_ends_right_for_every_release(tree, wanted):
    tree.program(RUNTIME).write(CONTAINERD_CONFIG, BOTH + old_table())
    assert (WANTED if wanted else UNWANTED) in tree.rules(default_runtime=wanted)
    tree.apply(default_runtime=wanted)
    assert not {WANTED, UNWANTED} & tree.rules(default_runtime=wanted)
    table = toml.parse(tree.read(CONTAINERD_CONFIG))["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]
    assert table["default_runtime"]["options"]["BinaryName"] == (RUNTIME if wanted else "runc")
    assert table.get("default_runtime_name") == ("nvidia" if wanted else None)


@pytest.mark.parametrize(
    "install",
    [lambda host: k0s(host, OLD, old=old_table()), lambda host: microk8s(host, STOCK + old_table())],
    ids=["k0s", "microk8s"],
)
def test_the_old_table_counts_in_a_distribution(host, install):
    install(host).runs("default")
    assert UNWANTED in host.rules(default_runtime=False)
    assert WANTED not in host.rules(default_runtime=True)


def test_dockers_default_may_have_any_name(host):
    runtimes = {name: {"path": RUNTIME} for name in ("nvidia", "gpu")}
    docker(host, json.dumps({"default-runtime": "gpu", "runtimes": runtimes}))
    answers(host, default="gpu", nvidia=RUNTIME, gpu=RUNTIME)
    assert WANTED not in host.rules(default_runtime=True)
    assert UNWANTED in host.rules(default_runtime=False)


def test_a_default_on_a_missing_toolkit_is_an_error(host):
    host.containerd(BOTH + old_table("/opt/nvidia-container-runtime"), "1.6.20").runs(
        "default", nvidia=RUNTIME
    )
    assert "/opt/nvidia-container-runtime" in host.finding("runtime-binary-missing").evidence


REFUSED = {
    "untrusted_workload_runtime": old_table("runc", "untrusted_workload_runtime")
    + handler(2, "runc", "untrusted"),
    "runtime_engine": f'[{V2}.containerd.default_runtime]\n{SHIM}runtime_engine = "{RUNTIME}"\n',
    "systemd_cgroup": f"[{V2}]\nsystemd_cgroup = true\n",
    "no_pivot": f"[{V2}.containerd]\nno_pivot = true\n",
    "registry.mirrors": f'[{V2}.registry]\nconfig_path = "/c"\n[{V2}.registry.mirrors.a]\nendpoint = ["https://b"]\n',
}


@pytest.mark.parametrize("key", REFUSED)
def test_a_deprecated_setting_that_stops_cri_is_named(host, key):
    host.containerd(BOTH + REFUSED[key], "1.7.24").runs(nvidia=RUNTIME)
    assert key in host.finding(REJECTED).evidence


def test_the_empty_old_tables_of_a_dumped_config_mean_nothing(host):
    empty = "".join(
        f'[{V2}.containerd.{name}]\nruntime_type = ""\nruntime_engine = ""\n'
        for name in ("default_runtime", "untrusted_workload_runtime")
    )
    config = BOTH + empty + handler(2, "runc", "untrusted")
    assert host.containerd(config, "1.7.24").runs(nvidia=RUNTIME).rules(default_runtime=False) == set()
