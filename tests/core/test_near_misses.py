"""Pairs of hosts that differ in one detail: one has the rule's fault, and the other raises no alarm at all.

A rule that is not here has its near miss beside its other tests.
"""

import pytest

from gpunode.fleet.session import plan_from
from gpunode.model.snapshot.workloads import Membership
from gpunode.report import build
from tests.support import cdi, crio, operator
from tests.support.docker import DAEMON_JSON, docker
from tests.support.hosts import CONTAINERD_CONFIG, K3S_FOLDER, RUNTIME, TOOLKIT_CONFIG, V2, V3, device_nodes
from tests.support.kernels import KernelHost
from tests.support.proofs import alarms
from tests.support.rancher import BASE, nvidia_tables
from tests.support.working import (
    OPERATORS,
    on_containerd,
    on_crio,
    on_docker,
    on_k3s,
    on_kind,
    on_podman,
)

MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
ENVVAR = "accept-nvidia-visible-devices-envvar-when-unprivileged"
DRIVER_ROOT = "/run/nvidia/driver"


def toolkit_file(host, text, **settings):
    return on_k3s(host).write(TOOLKIT_CONFIG, text + "\n").plan(**settings)


def containerd_file(host, top="", bottom="", **settings):
    text = on_containerd(host).read(CONTAINERD_CONFIG)
    return host.write(CONTAINERD_CONFIG, f"{top}\n{text}{bottom}\n").plan(**settings)


def shim(host, name):
    text = on_containerd(host).read(CONTAINERD_CONFIG)
    return host.write(CONTAINERD_CONFIG, name.join(text.rsplit("io.containerd.runc.v2", 1))).plan()


def driver(host, **state):
    on_k3s(host).driver.update(state)
    return host.plan()


def nvml(host, **answer):
    return driver(host, nvml={**host.driver["nvml"], **answer})


def nvml_error(host, code):
    host = KernelHost(host.root)
    return nvml(host, error={"code": code, "text": "it failed"} if code else None)


def state(host, **parts):
    on_k3s(host).state.update(parts)
    return host.plan()


def cluster(host, **membership):
    node = on_k3s(host).plan().node
    snapshot = node.snapshot.model_copy(update={"cluster": Membership(node="gpu", **membership)})
    return plan_from(snapshot, node.settings)


def driver_container(host, kind):
    host.write(TOOLKIT_CONFIG, f'[nvidia-container-cli]\nroot = "{DRIVER_ROOT}"\n')
    return driver(host, devices=device_nodes(kind, root=DRIVER_ROOT))


def container(host, missing):
    inside = {
        "devices": ["/dev/nvidia-uvm", "/dev/nvidia0", "/dev/nvidiactl"],
        "missing_libraries": missing,
        "nvidia_smi": {"status": 0, "output": "GPU 0"},
        "nvml": host.driver["nvml"],
    }
    return state(host, containers=[{"unit": "k3s.service", "handler": "nvidia", "inside": inside}])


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
    return on_crio(host).write(f"{crio.FOLDER}/99-nvidia.conf", crio.handler(lines=lines)).plan()


def moved(host, path, to):
    host.path(to).parent.mkdir(parents=True, exist_ok=True)
    host.path(path).rename(host.path(to))
    return host


def k3s_template(host, handler):
    text = BASE + nvidia_tables(V3).replace("runtimes.nvidia", f"runtimes.{handler}")
    return on_k3s(host).write(f"{K3S_FOLDER}/config-v3.toml.tmpl", text).start_now().plan()


def toolkit_pod(host, has_lock, **pod):
    on_k3s(host.operator(), OPERATORS)
    operator.marked(host, "validations/driver-ready", pod["age"])
    operator.has_pod(host, "toolkit", **pod)
    if has_lock:
        operator.holds_lock(host, "toolkit", pod["age"], RUNTIME="containerd")
    return host.plan()


# For each rule: what makes a host's plan from one detail, the detail that is wrong, and one that is right.
PAIRS = {
    "cdi-legacy-hook-conflict": (
        lambda host, name: on_podman(host).write(f"/usr/share/containers/oci/hooks.d/{name}", "{}").plan(),
        "oci-nvidia-hook.json",
        "oci-nvidia-hook.json.disabled",
    ),
    "cdi-spec-duplicated": (
        lambda host, kind: on_podman(host).write("/etc/cdi/second.yaml", cdi.spec(kind=kind)).plan(),
        "nvidia.com/gpu",
        "example.com/gpu",
    ),
    "cdi-spec-missing": (
        lambda host, path: moved(on_podman(host), cdi.SAVED, path).plan(),
        "/etc/cdi/nvidia.yaml.bak",
        "/etc/cdi/gpus.yaml",
    ),
    "cdi-spec-stale": (
        lambda host, version: host.podman().write(cdi.SAVED, cdi.spec(driver=version)).plan(),
        "550.0",
        "550.1",
    ),
    "cdi-spec-too-new": (
        lambda host, version: host.podman(version).write(cdi.SAVED, cdi.spec(gids=True)).plan(),
        "4.9.3",
        "5.4.2",
    ),
    "cluster-not-checked": (lambda host, error: cluster(host, error=error), "no Node has its UUID", None),
    "config-file-invalid": (toolkit_file, "disable-require = no", "disable-require = false"),
    "config-file-unreadable": (
        lambda host, folder: on_k3s(host).write(f"/etc/rancher/k3s/{folder}/notes", "").plan(),
        "config.yaml",
        "config.yaml.d",
    ),
    "container-without-gpu": (container, ["libcuda.so.1"], []),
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
    "cordon-left-behind": (lambda host, is_ours: cluster(host, has_our_cordon=is_ours), True, False),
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
    "daemon-reload-owed": (lambda host, boot: state(host, journal={"owed_reload": boot}), "boot-1", "boot-0"),
    "default-runtime-unwanted": (lambda host, wanted: default(host, "nvidia", wanted), False, None),
    "dev-char-symlinks-missing": (
        lambda host, link: driver(host, devices=device_nodes(char_link=link)),
        "stale-link",
        "link",
    ),
    "device-list-strategy-mismatch": (
        lambda host, value: toolkit_file(host, f"{ENVVAR} = {value}", device_list_strategy="envvar"),
        "false",
        "true",
    ),
    "device-nodes-missing": (
        lambda host, kind: driver(host, devices=device_nodes(nvidia0=kind)),
        "stale-node",
        "node",
    ),
    "device-nodes-not-persistent": (driver_container, "link", "node"),
    "device-permissions-restricted": (nvml_error, 4, 0),
    "docker-daemon-config-invalid": (docker_flag, "log-driver", "log-level"),
    "docker-wrong-daemon": (second_dockerd, 1000, None),
    "driver-library-mismatch": (nvml_error, 18, 0),
    "driver-library-missing": (
        lambda host, path: driver(host, library=path),
        "",
        "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.550.1",
    ),
    "gpu-hardware-fault": (nvml_error, 15, 0),
    "k3s-template-broken": (k3s_template, "nvidia", "mine"),
    "kernel-module-not-loaded": (lambda host, is_loaded: driver(host, loaded=is_loaded), False, True),
    "kind-host-not-ready": (
        lambda host, value: on_kind(host).write(TOOLKIT_CONFIG, f"{MOUNTS} = {value}\n").plan(),
        "false",
        "true",
    ),
    "kind-node-without-gpu": (lambda host, has: on_kind(host, has_driver=has).plan(), False, True),
    "nvidia-not-default-runtime": (lambda host, wanted: default(host, "runc", wanted), True, None),
    "nvml-failed": (nvml_error, 20, 0),
    "nvml-not-checked": (lambda host, reason: nvml(host, skipped=reason), "the probe did not run", None),
    "operator-broken": (lambda host, has_lock: toolkit_pod(host, has_lock, age=3000), False, True),
    "operator-starting": (lambda host, has_lock: toolkit_pod(host, has_lock, age=100), False, True),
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
    "toolkit-config-differs": (
        lambda host, value: toolkit_file(host, f"{MOUNTS} = {value}", toolkit_config={MOUNTS: True}),
        "false",
        "true",
    ),
    "toolkit-config-key-misplaced": (
        lambda host, table: toolkit_file(host, f"[{table}]\nno-cgroups = false"),
        "nvidia-container-runtime",
        "nvidia-container-cli",
    ),
    "toolkit-config-missing": (
        lambda host, path: moved(on_k3s(host), TOOLKIT_CONFIG, "/root/old.toml").write(path, "").plan(),
        f"{TOOLKIT_CONFIG}.rpmnew",
        TOOLKIT_CONFIG,
    ),
    "toolkit-config-wrong-type": (toolkit_file, f'{MOUNTS} = "true"', f"{MOUNTS} = true"),
    "toolkit-not-installed": (
        lambda host, mode: on_k3s(host).write(RUNTIME, "\x7fELF", mode).plan(),
        0o644,
        0o755,
    ),
    "uvm-device-nodes-missing": (
        lambda host, kind: driver(host, devices=device_nodes(nvidia_uvm=kind)),
        "stale-node",
        "node",
    ),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_one_detail_decides(tmp_path, rule):
    plan_with, wrong, right = PAIRS[rule]
    faulty = plan_with(cdi.CdiHost(tmp_path / "faulty"), wrong)
    assert rule in [one.rule for one in faulty.findings]

    twin = plan_with(cdi.CdiHost(tmp_path / "twin"), right)
    assert rule not in [one.rule for one in (*twin.findings, *twin.not_checked)]
    assert alarms(build.diagnosed("twin", twin).model_dump()) == []
