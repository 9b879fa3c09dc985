"""A single MicroK8s node from a classic channel."""

from pathlib import Path

from lab import software
from lab.cache.engines import containerd_tree
from lab.cache.stand_ins import go_program
from lab.disk import Disk
from lab.scenarios.scenario import Scenario

REVISION = "100"
SNAP, COMMON = f"/snap/microk8s/{REVISION}", "/var/snap/microk8s/common"


def _install(disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_toolkit(disk)
    disk.add_part("microk8s")
    disk.copy(Path(__file__).parents[1] / "stand_ins/microk8s/snap", "/usr/bin/snap")
    disk.write(f"{SNAP}/meta/snap.yaml", "name: microk8s\nconfinement: classic\n")
    disk.copy(go_program("runc"), f"{SNAP}/bin/runc")
    for program in ("containerd", "containerd-shim-runc-v2", "ctr"):
        disk.bind_read_only(containerd_tree("1.7") / "usr/bin" / program, f"{SNAP}/bin/{program}")
    for folder in ("/snap/microk8s", "/var/snap/microk8s"):
        disk.link(f"{folder}/current", REVISION)
    disk.link("/usr/local/bin/ctr", f"{SNAP}/bin/ctr")
    disk.enable("snap.microk8s.daemon-containerd.service")
    disk.add_volume(f"{COMMON}/var/lib/containerd")
    disk.add_volume(f"{COMMON}/run/containerd")


SCENARIOS = {"microk8s": Scenario(_install, f"{COMMON}/run/containerd.sock")}
