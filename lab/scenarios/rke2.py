"""RKE2, as a server and as an agent."""

from lab import pods, software
from lab.disk import LAB_FOLDER, Disk
from lab.machine import Machine
from lab.scenarios.scenario import K3S_SOCKET, Scenario


def _server(disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_toolkit(disk)
    software.install_rke2(disk, "new", "server", prefix="/usr/local", data_dir="/var/lib/rancher/rke2")


def _agent(disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_toolkit(disk, folder="/opt/bin")
    software.install_rke2(disk, "newest", "agent", prefix="/opt/rke2", data_dir="/srv/rke2")
    disk.add_part("rke2-agent-config")
    disk.locate("/etc/rancher/rke2/config.yaml.d/50-rancher.yaml").chmod(0o600)


def _import_image(machine: Machine, socket: str) -> None:
    """RKE2 puts no ctr on the PATH."""
    machine.must("ln", "-s", f"{LAB_FOLDER}/containerd-2/ctr", "/usr/local/bin/ctr")
    pods.import_image(machine, socket)
    machine.must("rm", "/usr/local/bin/ctr")


SCENARIOS = {
    "rke2": Scenario(
        _server,
        K3S_SOCKET,
        installed_after_boot=("/usr/bin/nvidia-container-runtime",),
        after_first_boot=_import_image,
    ),
    "rke2-agent": Scenario(_agent, K3S_SOCKET, after_first_boot=_import_image),
}
