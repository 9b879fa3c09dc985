"""For each rule: a function that plans a host from one detail, a wrong detail and a right one."""

import pytest

from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, RUNTIME, V2, V3
from tests.support.near_misses import check_pair, moved
from tests.support.software import crio
from tests.support.software.docker import DAEMON_JSON, docker
from tests.support.software.rancher import BASE, nvidia_tables
from tests.support.working import (
    on_containerd,
    on_crio,
    on_docker,
    on_k3s,
)


def containerd_file(host, top="", bottom="", **settings):
    text = on_containerd(host).read(CONTAINERD_CONFIG)
    return host.write(CONTAINERD_CONFIG, f"{top}\n{text}{bottom}\n").plan(**settings)


def shim(host, name):
    text = on_containerd(host).read(CONTAINERD_CONFIG)
    return host.write(CONTAINERD_CONFIG, name.join(text.rsplit("io.containerd.runc.v2", 1))).plan()


def socket(host, answer):
    on_k3s(host).live.update(answer)
    return host.plan()


def default(host, name, wanted):
    return on_docker(host, default=name).plan(default_runtime=wanted)


def second_dockerd(host, uid):
    on_docker(host)
    return docker(host, None, unit="user@1000.service", uid=uid).plan() if uid else host.plan()


def docker_flag(host, name):
    text = on_docker(host).read(DAEMON_JSON).replace("{", '{"log-driver": "local", ', 1)
    host.state["processes"].clear()
    return docker(host, text, [(name, "info")], nvidia=RUNTIME).plan()


def crio_handler(host, lines):
    return on_crio(host).write(f"{crio.DIRECTORY}/99-nvidia.conf", crio.handler(lines=lines)).plan()


def k3s_template(host, handler):
    text = BASE + nvidia_tables(V3).replace("runtimes.nvidia", f"runtimes.{handler}")
    return on_k3s(host).write(f"{K3S_DIRECTORY}/config-v3.toml.tmpl", text).start_now().plan()


PAIRS = {
    "containerd-config-version-mismatch": (
        lambda host, table: containerd_file(
            host, bottom=f"[{table}.containerd]\nignore_rdt_not_enabled_errors = true"
        ),
        V3,
        V2,
    ),
    "containerd-config-wrong-type": (
        lambda host, value: containerd_file(host, bottom=f"SystemdCgroup = {value}"),
        '"false"',
        "false",
    ),
    "cri-plugin-disabled": (
        lambda host, name: containerd_file(host, f'disabled_plugins = ["{name}"]', runtimes="containerd"),
        "io.containerd.grpc.v1.cri",
        "io.containerd.snapshotter.v1.zfs",
    ),
    "crio-entry-malformed": (crio_handler, "", crio.MONITOR),
    "crio-low-level-runtime-missing": (
        lambda host, path: moved(on_crio(host), "/usr/bin/crun", path).plan(),
        "/opt/bin/crun",
        "/usr/local/bin/crun",
    ),
    "default-runtime-unwanted": (lambda host, wanted: default(host, "nvidia", wanted), False, None),
    "docker-daemon-config-invalid": (docker_flag, "log-driver", "log-level"),
    "docker-wrong-daemon": (second_dockerd, 1000, None),
    "k3s-template-broken": (k3s_template, "nvidia", "mine"),
    "nvidia-not-default-runtime": (lambda host, wanted: default(host, "runc", wanted), True, None),
    "runtime-binary-missing": (
        lambda host, path: on_containerd(
            host.program("/opt/nvidia-container-runtime"), {"nvidia": path}
        ).plan(),
        "/srv/nvidia-container-runtime",
        "/opt/nvidia-container-runtime",
    ),
    "runtime-entry-malformed": (shim, "", "io.containerd.runc.v2"),
    "runtime-not-found": (lambda host, name: on_k3s(host).plan(runtimes=name), "rke2", "k3s"),
    "runtime-not-registered": (lambda host, name: on_docker(host, {name: RUNTIME}).plan(), "gpu", "nvidia"),
    "runtime-not-running": (socket, {"error": "Connection refused"}, {}),
    "runtime-restart-pending": (
        lambda host, loaded: on_containerd(host).runs(**loaded).plan(),
        {},
        {"nvidia": RUNTIME},
    ),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    check_pair(tmp_path, rule, *PAIRS[rule])
