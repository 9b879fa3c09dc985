"""Installing each piece of software that a scenario can have."""

import os
from collections.abc import Iterable

from lab.cache.engines import containerd_tree, runc_binary
from lab.cache.kubernetes import kubernetes_programs
from lab.cache.pod_image import device_plugin_image, pod_image
from lab.cache.python36 import python36
from lab.cache.rootfs import library_folder
from lab.cache.stand_ins import DRIVER_VERSION, driver_files, go_program
from lab.commands import LabError
from lab.disk import LAB_FOLDER, Disk

OPERATOR_TOOLKIT = "/usr/local/nvidia/toolkit"
DRIVER_IMAGE = f"{LAB_FOLDER}/driver-image"

_VENDOR_UNITS = "/lib/systemd/system"
# These would act on the kernel that the node shares with this machine.
KERNEL_UNITS = [
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-remount-fs.service",
    "systemd-sysctl.service",
]
# These would do upkeep in the middle of a test.
NEEDLESS_UNITS = [
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "console-getty.service",
    "dpkg-db-backup.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "fstrim.timer",
    "systemd-tmpfiles-clean.timer",
    # These only make a boot slower.
    "dev-hugepages.mount",
    "modprobe@.service",
    "sys-fs-fuse-connections.mount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-sysusers.service",
    "systemd-update-utmp-runlevel.service",
    "systemd-update-utmp.service",
]


def install_system(disk: Disk, hostname: str) -> None:
    disk.write("/etc/hostname", f"{hostname}\n")
    disk.write("/etc/hosts", f"127.0.0.1 localhost {hostname}\n")
    disk.add_part("system")
    disk.enable("lab-booted.service")
    mask(disk, NEEDLESS_UNITS)
    # None has anything to do on a node, and all would run at each boot and each reload.
    for generator in disk.base.glob("usr/lib/systemd/system-generators/*"):
        disk.link(f"/etc/systemd/system-generators/{generator.name}", "/dev/null")
    disk.write(f"{LAB_FOLDER}/driver-version", f"{DRIVER_VERSION}\n")
    disk.bind_read_only(pod_image() / "image.tar", f"{LAB_FOLDER}/image.tar")
    disk.bind_read_only(runc_binary(), f"{LAB_FOLDER}/runc")


def install_kernel_stand_ins(disk: Disk, system_uuid: str) -> None:
    """For a node that shares this machine's kernel, and must neither see nor change its hardware."""
    disk.add_part("shared-kernel")
    disk.write(f"{LAB_FOLDER}/system-uuid", f"{system_uuid}\n")
    disk.enable("lab-hardware.service")
    for program in ("modinfo", "modprobe", "rmmod"):
        disk.link(f"/usr/sbin/{program}", f"{LAB_FOLDER}/kernel-tools")
    mask(disk, KERNEL_UNITS)


def mask(disk: Disk, units: Iterable[str]) -> None:
    for unit in units:
        disk.link(f"/etc/systemd/system/{unit}", "/dev/null")


def replace_python_with_36(disk: Disk) -> None:
    for program in disk.base.glob("usr/bin/python3*"):
        disk.hide(f"/usr/bin/{program.name}")
    disk.bind_read_only(python36().parent.parent, f"{LAB_FOLDER}/python36")
    disk.link("/usr/libexec/platform-python", f"{LAB_FOLDER}/python36/bin/python3.6")


def install_host_driver(disk: Disk) -> None:
    disk.add_part("gpus")
    disk.add_part("host-driver")
    disk.enable("lab-driver.service")
    install_driver_files(disk, "/usr/bin", f"/{library_folder()}")
    folder = f"/lib/modules/{os.uname().release}"
    files = [f"updates/dkms/{name}.ko" for name in ("nvidia", "nvidia-modeset", "nvidia-uvm")]
    disk.write(f"{folder}/modules.dep", "".join(f"{file}:\n" for file in files))
    for file in files:
        disk.write(f"{folder}/{file}", f"version:        {DRIVER_VERSION}\n")


def fit_gpus(disk: Disk, count: int) -> None:
    """More cards, at the addresses that NVML's stand-in has for them."""
    if not 2 <= count <= 8:
        raise LabError(f"a node has 2 to 8 GPUs, not {count}")
    cards = disk.locate(f"{LAB_FOLDER}/gpus")
    if not cards.exists():
        raise LabError("this scenario has no GPUs to add to")
    more = "".join(f"0000:{0xAE + minor:02x}:00.0\n" for minor in range(2, count))
    cards.write_text(cards.read_text() + more)


def install_driver_container(disk: Disk) -> None:
    disk.add_part("gpus")
    disk.add_part("driver-container")
    disk.enable("lab-driver-container.service")
    disk.add_tree(pod_image() / "tree", at=DRIVER_IMAGE)
    install_driver_files(disk, f"{DRIVER_IMAGE}/usr/bin", f"{DRIVER_IMAGE}/{library_folder()}")


def install_toolkit(disk: Disk, folder: str = "/usr/bin") -> None:
    disk.add_part("toolkit")
    _install_runtime(disk, "nvidia-container-runtime", f"{folder}/nvidia-container-runtime")


def install_operator_toolkit(disk: Disk, driver_root: str) -> None:
    disk.add_part("operator-toolkit")
    disk.move("/usr/bin/nvidia-ctk", f"{OPERATOR_TOOLKIT}/nvidia-ctk")
    wrapper = disk.locate(f"{OPERATOR_TOOLKIT}/nvidia-container-runtime").read_text()
    for name in ("nvidia-container-runtime", "nvidia-container-runtime.cdi"):
        disk.write(f"{OPERATOR_TOOLKIT}/{name}", wrapper.replace("@NAME@", name), mode=0o755)
        _install_runtime(disk, name, f"{OPERATOR_TOOLKIT}/{name}.real")
    disk.fill_in(f"{OPERATOR_TOOLKIT}/.config/nvidia-container-runtime/config.toml", DRIVER_ROOT=driver_root)
    disk.fill_in(f"{LAB_FOLDER}/management-cdi.yaml", DRIVER_ROOT=driver_root.rstrip("/"))


def install_containerd(disk: Disk, version: str, configuration: str) -> None:
    """`configuration` names the part that holds /etc/containerd."""
    disk.layers.insert(0, containerd_tree(version))
    disk.copy(go_program("runc"), "/usr/sbin/runc")
    disk.add_part("containerd")
    disk.add_part(configuration)
    disk.enable("containerd.service", _VENDOR_UNITS)
    disk.add_volume("/var/lib/containerd")


def install_kubelet(disk: Disk, at: str = "/") -> None:
    """It waits until it is joined to a cluster. `at` is the tree of a node within the node."""
    disk.add_part("kubelet", at)
    disk.bind_read_only(kubernetes_programs() / "kubelet", f"{LAB_FOLDER}/kubelet")
    disk.bind_read_only(device_plugin_image(), f"{LAB_FOLDER}/device-plugin.tar")


def install_k3s(disk: Disk, generation: str, role: str, data_dir: str = "/var/lib/rancher/k3s") -> None:
    unit = {"server": "k3s.service", "agent": "k3s-agent.service"}[role]
    disk.add_part("k3s")
    disk.fill_in("/etc/systemd/system/k3s.service", ROLE=role, UNIT=unit)
    disk.locate("/etc/systemd/system/k3s.service").rename(disk.locate(f"/etc/systemd/system/{unit}"))
    disk.write(f"/etc/systemd/system/{unit}.env", "", mode=0o600)
    disk.enable(unit)
    disk.copy(go_program("k3s", generation), "/usr/local/bin/k3s")
    disk.link("/usr/local/bin/ctr", "k3s")
    disk.bind_read_only(go_program("k3s", "new"), f"{LAB_FOLDER}/k3s-new")
    add_bundled_engine(disk, data_dir)


def install_rke2(disk: Disk, generation: str, role: str, prefix: str, data_dir: str) -> None:
    """As from the tarball, which has the units of both roles. Outside /usr/local they move to /etc."""
    folder = f"{prefix}/lib/systemd/system" if prefix == "/usr/local" else "/etc/systemd/system"
    disk.add_part("rke2")
    pattern = disk.locate(f"{LAB_FOLDER}/rke2.service")
    for one, other in (("server", "agent"), ("agent", "server")):
        disk.copy(pattern, f"{folder}/rke2-{one}.service")
        disk.fill_in(f"{folder}/rke2-{one}.service", ROLE=one, OTHER=other, PREFIX=prefix)
        disk.write(f"{prefix}/lib/systemd/system/rke2-{one}.env", "HOME=/root\n")
    pattern.unlink()
    disk.enable(f"rke2-{role}.service", folder)
    disk.copy(go_program("k3s", generation), f"{prefix}/bin/rke2")
    add_bundled_engine(disk, data_dir)


def add_bundled_engine(disk: Disk, data_dir: str) -> None:
    disk.bind_read_only(go_program("runc"), f"{LAB_FOLDER}/runc-front")
    for version in ("1.7", "2"):
        disk.bind_read_only(containerd_tree(version) / "usr/bin", f"{LAB_FOLDER}/containerd-{version}")
    disk.add_volume(f"{data_dir}/agent/containerd")


def _install_runtime(disk: Disk, name: str, path: str) -> None:
    disk.move(f"/usr/bin/{name}", path)
    disk.copy(go_program("nvidia-container-runtime"), path)


def install_driver_files(disk: Disk, programs: str, libraries: str) -> None:
    """Into these two folders."""
    disk.move("/usr/bin/nvidia-smi", f"{programs}/nvidia-smi")
    disk.copy(driver_files() / "nvidia-smi", f"{programs}/nvidia-smi")
    for library in ("libnvidia-ml.so", "libcuda.so"):
        versioned, folder = f"{library}.{DRIVER_VERSION}", f"/{library_folder()}"
        for name in (versioned, f"{library}.1"):
            disk.move(f"{folder}/{name}", f"{libraries}/{name}")
        disk.copy(driver_files() / versioned, f"{folder}/{versioned}")
        disk.link(f"{folder}/{library}.1", versioned)
