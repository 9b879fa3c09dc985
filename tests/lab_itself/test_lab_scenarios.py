"""Each scenario shows its user's symptom, and a fix made without gpunode ends it."""

from collections.abc import Callable

import pytest

from lab import Node

pytestmark = pytest.mark.lab

Boot = Callable[..., Node]

UNKNOWN_HANDLER = 'no runtime for "nvidia" is configured'
NO_FILES = 'exec: "nvidia-smi": executable file not found in $PATH'
NO_DEVICE = "failed to generate spec: lstat /dev/nvidiactl: no such file or directory"

LINK_DEVICES = "ln -s /run/nvidia/driver/dev/nvidia* /dev"
SET_DEFAULT = """
mkdir -p /etc/rancher/k3s/config.yaml.d
echo 'default-runtime: nvidia' > /etc/rancher/k3s/config.yaml.d/gpu.yaml
systemctl restart k3s
"""


def add_handler(
    file: str, plugin: str = "grpc.v1.cri", unit: str = "containerd", directory: str = "/usr"
) -> str:
    return f"""cat >> {file} <<END
[plugins."io.containerd.{plugin}".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options = {{BinaryName = "{directory}/bin/nvidia-container-runtime", SystemdCgroup = true}}
END
systemctl restart {unit}"""


CASES = {
    "containerd-1.6": (UNKNOWN_HANDLER, add_handler("/etc/containerd/config.toml")),
    "containerd-1.7": (UNKNOWN_HANDLER, add_handler("/etc/containerd/conf.d/10-cri.toml")),
    "containerd-2": (UNKNOWN_HANDLER, add_handler("/etc/containerd/config.toml", plugin="cri.v1.runtime")),
    "k3s": (UNKNOWN_HANDLER, "systemctl restart k3s"),
    "k3s-old": (
        UNKNOWN_HANDLER,
        add_handler(
            "/srv/k3s/agent/etc/containerd/config.toml.tmpl", unit="k3s-agent", directory="/opt/nvidia"
        ),
    ),
    "operator-missing-mounts": (NO_FILES, SET_DEFAULT),
    "operator-missing-mounts-new": (NO_FILES, SET_DEFAULT),
    "driver-container-no-devices": (NO_DEVICE, LINK_DEVICES),
    "driver-container-wrong-binary": (
        "/usr/local/toolkit/nvidia-container-runtime: no such file or directory",
        f"""{LINK_DEVICES}
        sed -i s,/usr/local/toolkit,/usr/local/nvidia/toolkit, /etc/containerd/config.toml
        systemctl restart containerd""",
    ),
}


@pytest.mark.parametrize("scenario", CASES)
@pytest.mark.extended
def test_symptom_and_fix(boot: Boot, scenario: str) -> None:
    symptom, fix = CASES[scenario]
    node = boot(scenario)
    assert node.exec("systemctl", "is-system-running").stdout == "running\n"
    broken = node.gpu_pod()
    assert broken.returncode != 0
    assert symptom in broken.stderr
    node.exec("timeout", "60", "sh", "-ec", fix, check=True)
    fixed = node.gpu_pod()
    assert (fixed.returncode, fixed.stdout.count("UUID: GPU-")) == (0, 2), fixed


def test_only_gpu_scenarios_look_like_gpu_hosts(boot: Boot) -> None:
    look = """grep -l 0x10de /sys/bus/pci/devices/*/vendor | wc -l
        grep -h Minor /proc/driver/nvidia/gpus/*/information | wc -l
        grep -c 'nvidia-uvm$' /proc/devices
        ls /dev | grep -c nvidia
        ls -l /dev/char | grep -c nvidia"""
    assert boot("containerd-1.6").exec("sh", "-c", look).stdout.split() == ["2", "2", "1", "6", "0"]
    assert boot("no-gpu").exec("sh", "-c", look).stdout.split() == ["0", "0", "0", "0", "0"]


@pytest.mark.extended
def test_the_driver_container_comes_after_the_boot_and_can_change_its_major(boot: Boot) -> None:
    node = boot("driver-container-no-devices")
    node.exec("sh", "-c", LINK_DEVICES, check=True)
    node.restart_driver(uvm_major=499)
    assert "499 nvidia-uvm\n" in node.exec("cat", "/proc/devices").stdout
    assert node.exec("stat", "-Lc", "%Hr", "/dev/nvidia-uvm").stdout == "499\n"
    assert node.exec("chroot", "/run/nvidia/driver", "nvidia-smi", "-L").stdout.count("UUID") == 2
    assert node.exec("sh", "-c", "command -v nvidia-smi").stdout == ""
    node.reboot()
    assert NO_DEVICE in node.gpu_pod().stderr
    times = node.exec("stat", "-c", "%.3Y", "/run/gpunode-lab/booted", "/proc/driver/nvidia/version").stdout
    booted, loaded = map(float, times.split())
    assert loaded - booted > 1
