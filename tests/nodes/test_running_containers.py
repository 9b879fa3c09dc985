"""Running containers, under real engines, runc and systemd."""

import json
import shlex

import pytest

from lab.cache.pod_image import POD_IMAGE
from tests.support.nodes import rules
from tests.support.project import PROJECT

pytestmark = pytest.mark.lab

WITHOUT, LOST = "running-container-without-gpu", "gpu-lost-on-cgroup-update"
CUDA_IMAGE = {"NVIDIA_VISIBLE_DEVICES": "all", "PASSWORD": "hunter2-hunter2"}
NODES = ["/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm"]
IDLE = ("sleep", "1000")
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"


def name_of(bench, pid):
    """Lab pods have random names."""
    bundle = bench.sh(f"dirname $(grep -lx {pid} /run/containerd/*/k8s.io/*/init.pid)")
    notes = json.loads(bench.sh(f"cat {bundle}/config.json"))["annotations"]
    return f"default/{notes['io.kubernetes.cri.sandbox-name']}/main"


def has_access(bench, pid):
    """With no driver behind the node even a permitted open fails, but with another error."""
    group = f"/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/{pid}/cgroup)"
    said = bench.node.exec(
        "sh", "-c", f"echo $$ >{group}/cgroup.procs && cat /proc/{pid}/root/dev/nvidiactl"
    ).stderr
    assert "No such device" in said or "Operation not permitted" in said, said
    return "No such device" in said


def found(report, rule):
    return [(one["severity"], one["evidence"]) for one in report["findings"] if one["rule"] == rule]


def test_pods_without_their_gpus_are_named_and_outlast_the_fix_of_the_host(boot):
    bench = boot("containerd-1.7")
    start = bench.node.start_pod
    bare = start(*IDLE, env=CUDA_IMAGE, granted=["GPU-0"])
    start(*IDLE, env=CUDA_IMAGE)  # The same image, and no grant.
    assert not bench.sh(f"ls /proc/{bare}/root/dev | grep nvidia || true")

    status, report = bench.gpunode("apply", "-y", default_runtime=True)
    assert (status, report["applied"], rules(report)) == (2, True, [WITHOUT])
    ((_, evidence),) = found(report, WITHOUT)
    assert evidence.startswith(
        f"Container {name_of(bench, bare)} was granted a GPU by the kubelet, but it lacks /dev/nvidiactl"
    )
    assert "The default runtime is nvidia now" in json.dumps(report)
    assert "hunter2" not in json.dumps(report)
    bench.sh(f"kill -9 {bare}")

    bench.write("/opt/runc", (PROJECT / "lab/stand_ins/legacy-runc.sh").read_text())
    bench.sh("chmod +x /opt/runc")
    bench.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "legacy"\nruntimes = ["/opt/runc"]\n')
    hooked = start(*IDLE, handler="nvidia", env=CUDA_IMAGE)
    name = name_of(bench, hooked)
    status, report = bench.gpunode("doctor")
    assert (status, rules(report, "warning")) == (0, [LOST, LOST])
    assert found(report, LOST)[0][1].startswith(f"Container {name} would lose its GPUs at the next")

    assert has_access(bench, hooked)
    bench.sh("systemctl daemon-reload")
    assert not has_access(bench, hooked)
    status, report = bench.gpunode("apply", "-y", fix=LOST)
    assert (status, [one["path"] for one in report["changes"]]) == (2, [TOOLKIT_CONFIG])
    assert any(
        one == "error" and text.startswith(f"Container {name} has lost access to")
        for one, text in found(report, LOST)
    )

    bench.sh(f"kill -9 {hooked}")
    again = start(*IDLE, handler="nvidia", env=CUDA_IMAGE, granted=["GPU-0"])
    bench.sh("systemctl daemon-reload")
    assert has_access(bench, again)
    status, report = bench.gpunode("apply", "-y", fix=LOST)
    assert (status, report["changes"], report["findings"]) == (0, [], [])
    assert [one["rule"] for one in report["not_checked"]] == ["cuda-init-failed"]  # Apply starts no CUDA.


def test_dockers_containers_are_judged_by_what_they_asked_for(boot):
    bench = boot("docker")
    # A hook that passes the request over, as the toolkit's does when it may not take the variable.
    bench.write("/usr/bin/nvidia-container-runtime-hook", "#!/bin/sh\n")
    bench.sh("chmod +x /usr/bin/nvidia-container-runtime-hook; systemctl restart docker")
    for name, options in {
        "asked": "--gpus all",
        "cpu": "-e NVIDIA_VISIBLE_DEVICES=all",
        "monitor": "--privileged -e NVIDIA_VISIBLE_DEVICES=all",
        "by-path": " ".join(f"--device {node}" for node in NODES),
    }.items():
        bench.sh(f"docker run -d --network=host --name {name} {options} {POD_IMAGE} sleep 1000")
    findings = found(bench.gpunode("doctor")[1], WITHOUT)
    assert [(severity, text.partition(", but")[0]) for severity, text in findings] == [
        ("error", "Container docker/asked was started with --gpus"),
        ("warning", "Container docker/by-path was given a GPU's device node"),
    ]


def test_a_podman_container_with_a_node_of_an_earlier_driver_is_named(boot):
    bench = boot("podman")
    bench.sh("nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml")
    _, stale = (bench.node.start_pod(*IDLE, devices=["nvidia.com/gpu=all"]) for _ in range(2))
    bench.sh(f"cd /proc/{stale}/root/dev; rm nvidia-uvm; mknod nvidia-uvm c 499 0")
    name = bench.sh("podman ps --latest --format '{{.Names}}'")
    ((severity, evidence),) = found(bench.gpunode("doctor")[1], WITHOUT)
    assert severity == "error"
    assert evidence.startswith(f"Container podman/{name} ")
    assert "has major number 499, while the driver now uses 510" in evidence


@pytest.mark.extended
def test_a_podman_container_whose_gpus_flag_was_ignored_is_named(boot):
    bench = boot("podman")
    bench.node.start_pod(*IDLE)
    command = json.loads(bench.sh("podman inspect --latest --format '{{json .Config.CreateCommand}}'"))
    place = command.index("run") + 1
    bench.sh(shlex.join([*command[:place], "-e", "A=[1]", "--gpus", "1", "--name", "idle", *command[place:]]))
    bench.node.start_pod("sh", "-c", "sleep 600", "train.py", "--gpus", "all")
    report = bench.gpunode("doctor")[1]
    ((severity, evidence),) = found(report, WITHOUT)
    assert severity == "error" and evidence.startswith(
        "Container podman/idle was started with --gpus, but it lacks"
    )
    assert "podman keeps no log of failed starts" in str(report["not_checked"])
