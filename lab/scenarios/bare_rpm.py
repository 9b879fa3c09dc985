"""Bare nodes that present themselves as Rocky 9, Alma 9 and Leap 15, with the real dnf, zypper and rpm."""

from dataclasses import replace
from pathlib import Path

from lab.cache.rpm_tools import rpm_tools
from lab.disk import Disk
from lab.machine import Machine
from lab.packages import repositories, rpm, serving, systems
from lab.packages.package import Package
from lab.packages.signing import key
from lab.packages.systems import System
from lab.scenarios import bare

_KEY = f"{serving.FOLDER}/packages/distribution/repodata/repomd.xml.key"
_DEBIANS_OWN = (
    *("/usr/bin/apt", "/usr/bin/apt-get", "/usr/bin/apt-mark", "/usr/bin/dpkg", "/usr/bin/dpkg-query"),
    *("/var/lib/dpkg", "/etc/debian_version"),
)


def _source(name: str = "distribution", path: str = "packages/distribution") -> str:
    return f"""\
[{name}]
name=The distribution's own
baseurl={serving.URL}/{path}
enabled=1
gpgcheck=1
gpgkey=file://{_KEY}
"""


def _disguise(disk: Disk, system: System, **os_release: str) -> None:
    disk.layers.insert(0, rpm_tools())
    bare.install_kernel(disk, system)
    for path in _DEBIANS_OWN:
        disk.hide(path)
    for debians, theirs in (("sbin/update-initramfs", "dracut"), ("bin/lsinitramfs", "lsinitrd")):
        disk.locate(f"/usr/{debians}").rename(disk.locate(f"/usr/bin/{theirs}"))
    disk.write("/usr/lib/os-release", "".join(f'{name}="{value}"\n' for name, value in os_release.items()))
    disk.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")  # Debian's rpm keeps it in the home folder.


def _rocky(disk: Disk, name: str = "Rocky Linux", id: str = "rocky", system: System = systems.ROCKY) -> None:
    _disguise(disk, system, NAME=name, ID=id, VERSION_ID="9.6", PLATFORM_ID="platform:el9")
    disk.hide("/usr/bin/zypper")
    disk.write("/etc/yum.repos.d/distribution.repo", _source())
    disk.hide(repositories.VERSIONLOCK)  # On Rocky it takes a package of its own.
    serving.start_server(disk, repositories.rocky_9())
    serving.serve(disk, "engines", repositories.rocky_9() / "engines")
    serving.serve(disk, "epel", repositories.rhel_extras() / "epel")
    disk.add_volume("/var/lib/containerd")


def _alma(disk: Disk) -> None:
    _rocky(disk, "AlmaLinux", "almalinux")
    serving.serve(disk, "signed", repositories.rhel_extras() / "signed")
    disk.write("/etc/yum.repos.d/almalinux-nvidia.repo", _source("almalinux-nvidia", "signed"))


def _publish_kernel(out: Path) -> None:
    release = systems.ROCKY.kernel
    paths = (f"/boot/vmlinuz-{release}", systems.ROCKY.initramfs, f"/usr/lib/modules/{release}/modules.dep")
    kernel = Package("kernel", systems.ROCKY.headers_version, dict.fromkeys(paths, ""))
    rpm.publish(out, {"updates": [kernel]}, key("distribution"))


def _old_rocky(disk: Disk) -> None:
    """It runs the kernel of an earlier minor release, whose headers no repository has."""
    old = f"5.14.0-427.13.1.el9_4.{systems.MACHINE}"
    _rocky(disk, system=replace(systems.ROCKY, kernel=old, initramfs=f"/boot/initramfs-{old}.img"))
    kernel = repositories.built("rocky-kernel", _publish_kernel, [Path(__file__)])
    serving.serve(disk, "updates", kernel / "updates")
    disk.write("/etc/yum.repos.d/updates.repo", _source("updates", "updates"))


def _leap(disk: Disk) -> None:
    _disguise(disk, systems.LEAP, NAME="openSUSE Leap", ID="opensuse-leap", VERSION_ID="15.6")
    disk.hide("/usr/bin/dnf")
    disk.write("/etc/zypp/repos.d/distribution.repo", _source())
    serving.start_server(disk, repositories.leap_15())
    bare.offer_k3s(disk)


def _start_database(machine: Machine, socket: str) -> None:
    release = f"{serving.FOLDER}/packages/distribution/*-release-*.rpm"
    machine.must("sh", "-ec", f"rpm --import {_KEY}; rpm --install {release}")


def _demand_signatures(machine: Machine, socket: str) -> None:
    _start_database(machine, socket)
    kernel = f"{serving.FOLDER}/signed/kernel-core-{systems.ROCKY.headers_version}.*.rpm"
    folder = "/sys/module/module/parameters"
    machine.must("sh", "-ec", f"rpm --install {kernel}; mkdir -p {folder}; echo Y >{folder}/sig_enforce")


SCENARIOS = {
    "bare-alma": bare.scenario(_alma, _demand_signatures),
    "bare-rocky": bare.scenario(_rocky, _start_database),
    "bare-rocky-old-kernel": bare.scenario(_old_rocky, _start_database),
    "bare-leap": bare.scenario(_leap, _start_database, engine="k3s"),
}
