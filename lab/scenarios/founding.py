"""containerd and k3s, and the founding cases on them."""

from functools import partial

from lab import software
from lab.disk import Disk
from lab.pods import Pod
from lab.scenarios.scenario import K3S_SOCKET, LIST_GPUS, Scenario

_DEVICES = tuple(f"/dev/nvidia{suffix}" for suffix in ("ctl", "-uvm", "-uvm-tools", "-modeset", "0", "1"))
# The device plugin names the GPUs that it granted. With its `index` strategy that suits any NVML.
_GRANTED = {"NVIDIA_VISIBLE_DEVICES": "0,1"}


def _containerd(version: str, disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_toolkit(disk)
    software.install_containerd(disk, version, configuration=f"containerd-{version}-config")


def _k3s(disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_toolkit(disk)
    software.install_k3s(disk, "new", "server")


def _k3s_old(disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_toolkit(disk, folder="/opt/nvidia/bin")
    software.install_k3s(disk, "old", "agent", data_dir="/srv/k3s")
    disk.add_part("k3s-old-config")
    for secret in ("/etc/rancher/k3s/config.yaml", "/etc/systemd/system/k3s-agent.service.env"):
        disk.locate(secret).chmod(0o600)


def _operator_on_k3s(generation: str, disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_operator_toolkit(disk, driver_root="/")
    software.install_k3s(disk, generation, "server")


def _driver_container(toolkit_folder: str, disk: Disk) -> None:
    software.install_driver_container(disk)
    software.install_operator_toolkit(disk, driver_root="/run/nvidia/driver")
    software.install_containerd(disk, "1.7", configuration="containerd-operator-config")
    disk.fill_in("/etc/containerd/config.toml", TOOLKIT=toolkit_folder)


def _no_gpu(disk: Disk) -> None:
    software.install_containerd(disk, "1.7", configuration="containerd-1.6-config")


def _missing_mounts(generation: str) -> Scenario:
    pod = Pod(LIST_GPUS, env=_GRANTED, devices=_DEVICES)
    return Scenario(partial(_operator_on_k3s, generation), K3S_SOCKET, pod, {"gpu_default_runtime": True})


def _no_devices(toolkit_folder: str) -> Scenario:
    pod = Pod(LIST_GPUS, handler="nvidia", env=_GRANTED, devices=_DEVICES)
    return Scenario(partial(_driver_container, toolkit_folder), gpu_pod=pod)


SCENARIOS = {
    "containerd-1.6": Scenario(partial(_containerd, "1.6")),
    "containerd-1.7": Scenario(partial(_containerd, "1.7")),
    "containerd-2": Scenario(partial(_containerd, "2")),
    "k3s": Scenario(_k3s, K3S_SOCKET, installed_after_boot=("/usr/bin/nvidia-container-runtime",)),
    "k3s-old": Scenario(_k3s_old, K3S_SOCKET),
    "operator-missing-mounts": _missing_mounts("old"),
    "operator-missing-mounts-new": _missing_mounts("new"),
    "driver-container-no-devices": _no_devices(software.OPERATOR_TOOLKIT),
    "driver-container-wrong-binary": _no_devices("/usr/local/toolkit"),
    "no-gpu": Scenario(_no_gpu),
}
