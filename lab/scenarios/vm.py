"""Debian 13 on a kernel of its own."""

from functools import partial

from lab import software
from lab.disk import Disk
from lab.packages import serving
from lab.scenarios.scenario import Scenario
from lab.vm import packages, system

scenario = partial(Scenario, base=system.base, own_kernel=True)


def install_working_node(disk: Disk) -> None:
    system.install_driver(disk)
    software.install_toolkit(disk)
    system.install_containerd(disk, "containerd-nvidia-config")


def _bare(disk: Disk) -> None:
    system.install_containerd(disk, "containerd-1.6-config")
    serving.start_server(disk, packages.driver_and_toolkit())
    serving.set_apt_sources(disk)


def _newer_kernel_on_offer(disk: Disk) -> None:
    install_working_node(disk)
    disk.add_tree(packages.newer_kernel() / "hardware")
    serving.start_server(disk, packages.newer_kernel())
    serving.set_apt_sources(disk, "packages/repository")


SCENARIOS = {
    "vm": scenario(install_working_node),
    "vm-no-engine": scenario(system.install_driver, after_first_boot=lambda machine, socket: None),
    "vm-bare": scenario(_bare, built_settings=lambda: {"gpu_allow": "reboot", **serving.settings()}),
    "vm-newer-kernel": scenario(_newer_kernel_on_offer),
}
