"""Freshly installed Debian or Ubuntu: two GPUs that nouveau holds, and no driver, toolkit or engine."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess

from lab import pods, software
from lab.cache.rootfs import rootfs
from lab.cache.stand_ins import uname_library
from lab.commands import LabError
from lab.disk import LAB_FOLDER, Disk
from lab.machine import Machine
from lab.packages import catalogue, repositories, serving, systems
from lab.pods import Pod
from lab.scenarios import docker
from lab.scenarios.scenario import K3S_SOCKET, Scenario

_RUST_COREUTILS = "/usr/lib/cargo/bin/coreutils"
_STILL_GNU = ("cp", "mv", "rm")  # In Ubuntu 26.04.


def install_kernel(disk: Disk, system: systems.System) -> None:
    disk.nspawn_options.append("--drop-capability=CAP_SYS_MODULE")
    disk.add_part("gpus")
    disk.add_part("bare")
    disk.add_part("initramfs")
    disk.enable("lab-kernel.service")
    disk.write(f"{LAB_FOLDER}/kernel-release", f"{system.kernel}\n")
    disk.copy(uname_library(), f"{LAB_FOLDER}/uname.so")
    disk.write("/etc/ld.so.preload", f"{LAB_FOLDER}/uname.so\n")
    for path in (
        f"/boot/vmlinuz-{system.kernel}",
        system.initramfs,
        f"/lib/modules/{system.kernel}/modules.dep",
    ):
        disk.write(path, "")
    disk.write("/etc/modprobe.d/site.conf", "blacklist pcspkr\n")


def offer_k3s(disk: Disk) -> None:
    serving.serve(disk, "k3s", repositories.k3s())
    software.add_bundled_engine(disk, "/var/lib/rancher/k3s")


def _debian(engine: str, disk: Disk) -> None:
    install_kernel(disk, systems.debian())
    serving.serve_debian(disk)
    if engine == "k3s":
        offer_k3s(disk)
        return
    serving.serve(disk, "engines", repositories.engines(with_docker=engine == "docker"))
    for name in sorted({"containerd", engine}):
        disk.add_volume(f"/var/lib/{name}")


def _with_apt_3(system: systems.System, disk: Disk) -> None:
    """Its own sources are in the deb822 format, as an installer now writes them."""
    install_kernel(disk, system)
    serving.start_server(disk, repositories.for_apt(system))
    serving.serve(disk, "engines", repositories.engines(with_docker=False, system=system))
    disk.add_volume("/var/lib/containerd")
    disk.hide("/etc/apt/sources.list")
    disk.write(
        f"/etc/apt/sources.list.d/{system.id}.sources",
        f"Types: deb\nURIs: {serving.URL}/packages/distribution\nSuites: /\nSigned-By: {serving.KEY}\n",
    )


def _debian_13(disk: Disk) -> None:
    _with_apt_3(systems.debian_13(), disk)


def _root_with_rust() -> Path:
    return rootfs("forky", ("sudo-rs", "rust-coreutils"))


def _ubuntu_26(disk: Disk) -> None:
    """Debian's testing release, with sudo-rs and the Rust coreutils where Ubuntu has them."""
    system = systems.ubuntu_26()
    _with_apt_3(system, disk)
    disk.write(
        "/usr/lib/os-release",
        f'NAME="Ubuntu"\nID={system.id}\nID_LIKE=debian\nVERSION_ID="{system.version}"\n'
        f"VERSION_CODENAME={system.codename}\n",
    )
    # This journald does not start on a /dev/kmsg that is a plain file.
    disk.write("/etc/systemd/journald.conf.d/lab.conf", "[Journal]\nReadKMsg=no\n")
    disk.link("/usr/bin/sudo", "/usr/lib/cargo/bin/sudo")
    for program in (disk.base / _RUST_COREUTILS.lstrip("/")).iterdir():
        for folder in ("usr/bin", "usr/sbin"):
            if program.name not in _STILL_GNU and (disk.base / folder / program.name).exists():
                disk.link(f"/{folder}/{program.name}", f"{_RUST_COREUTILS}/{program.name}")


def _with_python_on_offer(disk: Disk) -> None:
    _debian("containerd", disk)
    serving.serve(disk, "python", repositories.python())
    serving.set_apt_sources(disk, "packages/distribution", "python")


def _remove_python(machine: Machine, socket: str) -> None:
    machine.must("dpkg", "--purge", *repositories.PYTHON_PACKAGES)


def _with_real_driver_on_offer(disk: Disk) -> None:
    """The kernel is the one that Debian has headers for today."""
    folder = repositories.real_driver()
    (headers,) = (file for file in folder.glob("linux-headers-[0-9]*") if "-common" not in file.name)
    kernel = headers.name.partition("_")[0].removeprefix("linux-headers-")
    install_kernel(disk, replace(systems.debian(), kernel=kernel, initramfs=f"/boot/initrd.img-{kernel}"))
    serving.serve_debian(disk)
    serving.serve(disk, "real", folder)
    serving.set_apt_sources(disk, "real")


def _settings(engine: str, version: Callable[[], str]) -> dict[str, object]:
    wishes = {"gpu_allow": "reboot", "gpu_install_runtime": engine, "gpu_runtime_version": version()}
    return {**wishes, **serving.settings()}


def _real_driver_settings() -> dict[str, object]:
    wishes = {"gpu_allow": "reboot", "gpu_driver_source": "distribution", "gpu_driver_modules": "proprietary"}
    return {**wishes, **{key: value for key, value in serving.settings().items() if "driver" not in key}}


def _import_into_k3s(machine: Machine, socket: str) -> None:
    machine.must("k3s", "ctr", "images", "import", f"{LAB_FOLDER}/image.tar")


def _run_with_image(
    usual: Scenario, machine: Machine, socket: str, pod: Pod, detach: bool
) -> CompletedProcess[str]:
    """The engine comes after the boot, so the first pod brings the image."""
    mark = machine.folder / "has-image"
    if not mark.exists():
        try:
            usual.after_first_boot(machine, socket)
        except LabError as error:
            return CompletedProcess(pod.argv, 125, "", f"no engine took the pod's image: {error}")
        mark.touch()
    return usual.run_pod(machine, socket, pod, detach)


def scenario(
    install: Callable[[Disk], None],
    after_first_boot: Callable[[Machine, str], None] = lambda machine, socket: None,
    engine: str = "containerd",
) -> Scenario:
    usual, version = {
        "containerd": (Scenario(install, after_first_boot=pods.import_image), catalogue.containerd_version),
        "docker": (replace(docker.SCENARIOS["docker"], install=install), catalogue.docker_version),
        "k3s": (Scenario(install, K3S_SOCKET, after_first_boot=_import_into_k3s), catalogue.k3s_version),
    }[engine]
    return replace(
        usual,
        built_settings=partial(_settings, engine, version),
        after_first_boot=after_first_boot,
        run_pod=partial(_run_with_image, usual),
    )


SCENARIOS = {
    "bare": scenario(partial(_debian, "containerd")),
    "bare-no-python": scenario(_with_python_on_offer, _remove_python),
    "bare-docker": scenario(partial(_debian, "docker"), engine="docker"),
    "bare-k3s": scenario(partial(_debian, "k3s"), engine="k3s"),
    "bare-debian13": replace(scenario(_debian_13), base=partial(rootfs, "trixie")),
    "bare-ubuntu26": replace(scenario(_ubuntu_26), base=_root_with_rust),
    "bare-real-driver": replace(scenario(_with_real_driver_on_offer), built_settings=_real_driver_settings),
}
