"""k0s on both sides of 1.36, where its drop-ins changed version."""

from functools import partial

from lab import pods, software
from lab.cache.engines import containerd_tree
from lab.cache.stand_ins import go_program
from lab.commands import LabError, wait_until
from lab.disk import LAB_FOLDER, Disk
from lab.machine import Machine
from lab.scenarios.scenario import Scenario

SOCKET = "/run/k0s/containerd.sock"
NEW_K0S = f"{LAB_FOLDER}/k0s-new"


def _install(generation: str, role: str, flags: str, data_dir: str, disk: Disk) -> None:
    software.install_host_driver(disk)
    software.install_toolkit(disk)
    unit = f"k0s{role}.service"
    disk.add_part("k0s")
    disk.fill_in("/etc/systemd/system/k0s.service", COMMAND=f"{role} {flags}")
    disk.locate("/etc/systemd/system/k0s.service").rename(disk.locate(f"/etc/systemd/system/{unit}"))
    disk.enable(unit)
    disk.copy(go_program("k0s", generation), "/usr/local/bin/k0s")
    disk.bind_read_only(go_program("k0s", "new"), NEW_K0S)
    disk.bind_read_only(go_program("runc"), f"{LAB_FOLDER}/runc-front")
    for version in ("1.7", "2"):
        disk.bind_read_only(containerd_tree(version) / "usr/bin", f"{LAB_FOLDER}/containerd-{version}")
    disk.link("/usr/local/bin/ctr", f"{data_dir}/bin/ctr")
    disk.add_volume(f"{data_dir}/containerd")


def _import_image(machine: Machine, socket: str) -> None:
    """k0s's unit counts as started before containerd is."""
    if not wait_until((machine.root() / socket.lstrip("/")).exists, seconds=60):
        raise LabError(f"k0s did not start containerd:\n{machine.must('journalctl', '--unit', 'k0s*')}")
    pods.import_image(machine, socket)


def _scenario(generation: str, role: str, flags: str, data_dir: str) -> Scenario:
    install = partial(_install, generation, role, flags, data_dir)
    return Scenario(install, SOCKET, after_first_boot=_import_image)


SCENARIOS = {
    "k0s": _scenario("new", "worker", "", "/var/lib/k0s"),
    "k0s-old": _scenario("old", "controller", "--enable-worker=true --data-dir=/srv/k0s", "/srv/k0s"),
}
