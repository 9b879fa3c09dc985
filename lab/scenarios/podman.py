"""Podman, which gets its GPUs through a CDI spec alone."""

from collections.abc import Callable
from subprocess import CompletedProcess

from lab import software
from lab.cache.pod_image import POD_IMAGE
from lab.cache.podman import podman_tree
from lab.cache.stand_ins import go_program
from lab.disk import LAB_FOLDER, Disk
from lab.machine import Machine
from lab.pods import Pod
from lab.scenarios.scenario import LIST_GPUS, Scenario


def _podman(disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_toolkit(disk)
    disk.copy(go_program("nvidia-ctk"), "/usr/bin/nvidia-ctk")
    disk.layers.insert(0, podman_tree())
    disk.copy(go_program("runc"), "/usr/sbin/runc")
    disk.add_part("podman")
    disk.add_volume("/var/lib/containers")


def _podman_with_refresh(disk: Disk) -> None:
    _podman(disk)
    disk.add_part("podman-refresh")
    disk.enable("nvidia-cdi-refresh.service", "/usr/lib/systemd/system")


def _load_image(machine: Machine, socket: str) -> None:
    machine.must("podman", "load", "--input", f"{LAB_FOLDER}/image.tar")


def _run_container(machine: Machine, socket: str, pod: Pod, detach: bool) -> CompletedProcess[str]:
    options = ["--network=host", "--detach" if detach else "--rm"]
    options += [f"--runtime={pod.handler}"] if pod.handler else []
    options += [f"--env={name}={value}" for name, value in pod.env.items()]
    options += [f"--device={device}" for device in pod.devices]
    options += [f"--volume={mount if ':' in mount else '/dev/null:' + mount}" for mount in pod.mounts]
    done = machine.exec("podman", "run", *options, POD_IMAGE, *pod.argv)
    if detach and done.returncode == 0:
        return machine.exec("podman", "inspect", "--format={{.State.Pid}}", done.stdout.strip())
    return done


def _scenario(install: Callable[[Disk], None]) -> Scenario:
    pod = Pod(LIST_GPUS, devices=("nvidia.com/gpu=all",))
    return Scenario(install, socket="", gpu_pod=pod, after_first_boot=_load_image, run_pod=_run_container)


SCENARIOS = {"podman": _scenario(_podman), "podman-refresh": _scenario(_podman_with_refresh)}
