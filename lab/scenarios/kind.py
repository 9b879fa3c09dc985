"""Hosts prepared as nvkind's manual says, with one worker: a real container with systemd and containerd."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess

from lab import pods, software
from lab.cache.docker import node_image
from lab.disk import LAB_FOLDER, Disk
from lab.machine import Machine
from lab.pods import Pod
from lab.scenarios import docker
from lab.scenarios.scenario import LIST_GPUS, Scenario

WORKER = "kind-worker"

_PARTS = Path(__file__).parents[1] / "parts"
NODE_FILES = f"{LAB_FOLDER}/kind-node"
_MOUNTS = "/var/run/nvidia-container-devices"
# The host's PID of process $0 in the worker whose init is $1.
_OUTER_PID = """for status in $(grep -lP "^NSpid:\\t\\d+\\t$0(\\t|$)" /proc/[0-9]*/status); do
  [ "$(readlink ${status%/*}/ns/net)" != "$(readlink /proc/$1/ns/net)" ] || echo $status | cut -d/ -f3
done"""
_HANDLER = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia.options]
    BinaryName = "/usr/bin/nvidia-container-runtime"
    SystemdCgroup = true
"""


def _install(has_handler: bool, disk: Disk) -> None:
    docker.install(disk)
    disk.add_part("kind")
    disk.bind_read_only(node_image(), f"{LAB_FOLDER}/kind-node.tar")
    daemon = disk.locate("/etc/docker/daemon.json")
    nvidia = {
        "default-runtime": "nvidia",
        "runtimes": {"nvidia": {"args": [], "path": "nvidia-container-runtime"}},
    }
    daemon.write_text(json.dumps({**json.loads(daemon.read_text()), **nvidia}, indent=4, sort_keys=True))
    toolkit = disk.locate("/etc/nvidia-container-runtime/config.toml")
    toolkit.write_text("accept-nvidia-visible-devices-as-volume-mounts = true\n" + toolkit.read_text())

    for part in ("kind-node", "toolkit"):
        disk.add_tree(_PARTS / part, at=NODE_FILES)
    disk.add_tree(_PARTS / "containerd/usr/lib/systemd", at=f"{NODE_FILES}/etc/systemd")
    units = f"{NODE_FILES}/etc/systemd/system"
    disk.link(f"{units}/multi-user.target.wants/containerd.service", "../containerd.service")
    for unit in (*software.KERNEL_UNITS, *software.NEEDLESS_UNITS):
        disk.link(f"{units}/{unit}", "/dev/null")
    config = disk.locate(f"{NODE_FILES}/etc/containerd/config.toml")
    config.write_text(config.read_text() + _HANDLER * has_handler)


def _make_worker(machine: Machine, socket: str) -> None:
    machine.must("lab-kind-node", WORKER, "all")


def _run_in_worker(machine: Machine, socket: str, pod: Pod, detach: bool) -> CompletedProcess[str]:
    init = machine.must("docker", "inspect", "--format={{.State.Pid}}", WORKER).strip()
    done = pods.run_pod(machine, socket, pod, detach, root=machine.root() / f"proc/{init}/root")
    if detach and done.returncode == 0:
        done.stdout = machine.must("sh", "-c", _OUTER_PID, done.stdout.strip(), init)
    return done


_KIND = Scenario(partial(_install, False), after_first_boot=_make_worker, run_pod=_run_in_worker)
SCENARIOS = {
    "kind": _KIND,
    # The pod is as the device plugin sets it up under volume-mounts, and names no RuntimeClass.
    "kind-no-nvidia-smi": replace(
        _KIND,
        install=partial(_install, True),
        gpu_pod=Pod(
            LIST_GPUS, env={"NVIDIA_VISIBLE_DEVICES": _MOUNTS}, mounts=[f"{_MOUNTS}/0", f"{_MOUNTS}/1"]
        ),
        settings={"gpu_default_runtime": True, "gpu_device_list_strategy": "volume-mounts"},
    ),
}
