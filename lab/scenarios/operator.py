"""Nodes of the GPU Operator: healthy, still starting, broken, and after its removal."""

from functools import partial

from lab import software
from lab.disk import Disk
from lab.scenarios.scenario import K3S_SOCKET, Scenario

_DRIVER_ROOT = "/run/nvidia/driver"
_CONFIG = "/etc/containerd/config.toml"


def _operator(disk: Disk, **variables: str) -> None:
    software.install_driver_container(disk)
    disk.write("/etc/gpunode-lab/validator-makes-links", "")
    software.install_operator_toolkit(disk, _DRIVER_ROOT)
    lines = (f"{name}={value}\n" for name, value in {"PLUGIN_DEV_ROOT": _DRIVER_ROOT, **variables}.items())
    disk.write("/etc/gpunode-lab/operator.env", "".join(lines))


def _containerd_on_its_toolkit(disk: Disk) -> None:
    software.install_containerd(disk, "1.7", configuration="containerd-operator-config")
    disk.fill_in(_CONFIG, TOOLKIT=software.OPERATOR_TOOLKIT)


def _healthy(disk: Disk) -> None:
    _operator(disk)
    _containerd_on_its_toolkit(disk)


def _nri(disk: Disk) -> None:
    _operator(disk, ENABLE_NRI_PLUGIN="true", NRI_SOCKET="/var/run/nri/nri.sock")
    software.install_containerd(disk, "2", configuration="containerd-2-config")


def _driver_build(outcome: str, disk: Disk) -> None:
    _healthy(disk)
    disk.write("/etc/gpunode-lab/driver-build", f"{outcome}\n")


def _removed(disk: Disk) -> None:
    """Its user has since installed a driver and the toolkit's package."""
    software.install_host_driver(disk)
    software.install_operator_toolkit(disk, _DRIVER_ROOT)
    software.install_toolkit(disk)
    for folder in ("", "multi-user.target.wants/"):
        disk.locate(f"/etc/systemd/system/{folder}lab-operator-toolkit.service").unlink()
    disk.add_part("operator-long-uptime")
    disk.enable("lab-long-uptime.service")


def _leftovers(disk: Disk) -> None:
    _removed(disk)
    _containerd_on_its_toolkit(disk)


def _leftovers_on_k3s(disk: Disk) -> None:
    _removed(disk)
    software.install_k3s(disk, "new", "server")


SCENARIOS = {
    "operator-healthy": Scenario(_healthy),
    "operator-nri": Scenario(_nri),
    "operator-starting": Scenario(partial(_driver_build, "slow")),
    "operator-broken": Scenario(partial(_driver_build, "fails")),
    "operator-leftovers": Scenario(_leftovers),
    "operator-leftovers-k3s": Scenario(_leftovers_on_k3s, K3S_SOCKET),
}
