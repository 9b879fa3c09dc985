"""The repositories, each built when a node first needs it and laid out as its vendor's is."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from lab.cache import debian
from lab.cache.docker import docker_tree
from lab.cache.engines import containerd_tree
from lab.cache.rootfs import rootfs
from lab.cache.rpm_tools import rpm_tools
from lab.cache.stand_ins import go_program
from lab.cache.store import cached
from lab.packages import apt, catalogue, rpm, systems
from lab.packages.package import Package
from lab.packages.signing import key

PYTHON_PACKAGES = [
    *("python3", "python3-minimal", "python3.11", "python3.11-minimal"),
    *("libpython3-stdlib", "libpython3.11-minimal", "libpython3.11-stdlib"),
]
VERSIONLOCK = "/usr/lib/python3/dist-packages/dnf-plugins/versionlock.py"
CUDA_MACHINE = {"aarch64": "sbsa"}.get(systems.MACHINE, systems.MACHINE)

_LAB = Path(__file__).parent.parent
_PARTS = ("containerd", "dkms", "docker", "fabric-manager", "persistenced", "toolkit")


def built(name: str, build: Callable[[Path], None], more: Sequence[str | Path] = ()) -> Path:
    sources = [
        *sorted(Path(__file__).parent.glob("*.py")),
        *(_LAB / "parts" / part for part in _PARTS),
        *(_LAB / "stand_ins" / program for program in ("driver", "runc")),
        *sorted(_LAB.glob("stand_ins/nvidia-c*")),
    ]
    return cached(f"repository-{name}", [key().fingerprint, *sources, *more], build)


def for_apt(system: systems.System) -> Path:
    """distribution/, toolkit/, and cuda/ unless the driver is the distribution's own."""

    def build(out: Path) -> None:
        own = catalogue.distribution(system)
        if system.id == "ubuntu":
            own += [Package("zstd", "1.5.7-1"), *chain(*map(catalogue.canonical_driver, system.drivers))]
        else:
            cuda = out / "cuda" / system.cuda_folder / CUDA_MACHINE
            apt.publish(cuda, chain(*(catalogue.driver(system, one) for one in system.drivers)), key())
            shutil.copy(key().public, cuda / system.cuda_key)
        apt.publish(out / "distribution", own, key())
        toolkits = [one for version in catalogue.TOOLKIT_VERSIONS for one in catalogue.toolkit(version)]
        apt.publish(out / "toolkit/stable/deb" / apt.architecture(), toolkits, key())
        shutil.copy(key().public, out / "toolkit/gpgkey")

    return built(system.codename, build, [repr(system)])


def engines(with_docker: bool, system: systems.System | None = None) -> Path:
    """Docker's, for that system or else for Debian 12."""
    on = system or systems.debian()

    def build(out: Path) -> None:
        release = f"1~{on.id}.{on.version}~{on.codename}"
        packages = [catalogue.containerd(release), *(catalogue.docker(release) if with_docker else ())]
        apt.publish(out / on.id, packages, key(), on.codename, "stable")
        shutil.copy(key().public, out / on.id / "gpg")

    programs = [str(containerd_tree("2")), str(docker_tree()) if with_docker else ""]
    return built("engines", build, [on.codename, *programs])


def rocky_9() -> Path:
    """As `for_apt`, with engines/ too, and without dkms."""
    base = [Package("rocky-release", "9.6-1.el9", provides=["/bin/sh", "system-release(releasever) = 9"])]
    lock = "/etc/dnf/plugins/versionlock"
    files = {f"{lock}.conf": f"[main]\nenabled = 1\nlocklist = {lock}.list\n", f"{lock}.list": ""}
    plugin = {VERSIONLOCK: (rpm_tools() / VERSIONLOCK.lstrip("/")).read_text()}
    base.append(Package("python3-dnf-plugin-versionlock", "4.3.0-20.el9", {**files, **plugin}))

    def build(out: Path) -> None:
        engine = {f"engines/rhel/9/{systems.MACHINE}/stable": [catalogue.containerd("1.el9")]}
        _, headers = catalogue.distribution(systems.ROCKY)
        _publish_rpms(out, systems.ROCKY, "3:", [*base, headers], engine)
        shutil.copy(key().public, out / "engines/rhel/gpg")

    return built("rocky", build, [str(containerd_tree("2"))])


def rhel_extras() -> Path:
    """signed/, whose newer modules need a newer kernel, and epel/, whose index has no signature."""
    kernels = (systems.ROCKY.headers_version, "5.14.0-611.5.1.el9_7")
    signed = [
        package
        for version, kernel in zip(catalogue.DRIVER_VERSIONS, kernels, strict=True)
        for package in (
            catalogue.kernel_core(kernel),
            catalogue.signed_modules(systems.ROCKY, version, kernel),
        )
    ]

    def build(out: Path) -> None:
        epel = f"epel/9/Everything/{systems.MACHINE}"
        dkms, _ = catalogue.distribution(systems.ROCKY)
        rpm.publish(out, {"signed": signed}, key("distribution"))
        rpm.publish(out, {epel: [dkms, Package("htop", "3.3.0-1")]}, key())
        (out / epel / "repodata/repomd.xml.asc").unlink()
        shutil.copy(key().public, out / "epel/RPM-GPG-KEY-EPEL-9")

    return built("rhel-extras", build)


def leap_15() -> Path:
    """As `for_apt`."""
    base = [
        Package("openSUSE-release", "15.6-1", provides=["/bin/sh"]),
        *catalogue.distribution(systems.LEAP),
    ]
    return built("leap", lambda out: _publish_rpms(out, systems.LEAP, "", base, {}))


def _publish_rpms(
    out: Path, system: systems.System, epoch: str, base: list[Package], more: dict[str, list[Package]]
) -> None:
    cuda = f"cuda/{system.cuda_folder}/{CUDA_MACHINE}"
    drivers = (catalogue.driver(system, version, epoch) for version in system.drivers)
    toolkits = map(catalogue.toolkit, catalogue.TOOLKIT_VERSIONS[-2:])
    contents = {
        cuda: list(chain(*drivers)),
        f"toolkit/stable/rpm/{systems.MACHINE}": list(chain(*toolkits)),
    }
    # rpm trusts a key for every repository, so a node must not come with the vendors'.
    rpm.publish(out, {"distribution": base}, key("distribution"))
    rpm.publish(out, {**contents, **more}, key())
    shutil.copy(key().public, out / cuda / system.cuda_key)
    shutil.copy(key().public, out / "toolkit/gpgkey")


def k3s() -> Path:
    """One release's files."""
    program, architecture = go_program("k3s", "new"), apt.architecture()

    def build(out: Path) -> None:
        name = "k3s" if architecture == "amd64" else f"k3s-{architecture}"
        shutil.copy(program, out / name)
        digest = hashlib.sha256(program.read_bytes()).hexdigest()
        (out / f"sha256sum-{architecture}.txt").write_text(f"{digest}  {name}\n")

    return cached("repository-k3s", [str(program)], build)


def python() -> Path:
    """Debian's real packages."""

    def build(out: Path) -> None:
        debian.download(PYTHON_PACKAGES, out)
        apt.publish(out, [], key())

    return cached("repository-python", [key().fingerprint, str(rootfs()), *PYTHON_PACKAGES], build)


def real_driver() -> Path:
    """Debian's real driver, kernel headers and compiler, with all that a node lacks for them."""
    packages = [
        *(
            "nvidia-driver",
            "nvidia-kernel-dkms",
            "nvidia-smi",
            "libcuda1",
            "libnvidia-encode1",
            "nvidia-persistenced",
        ),
        *("dkms", "initramfs-tools", f"linux-headers-{apt.architecture()}"),
    ]

    def build(out: Path) -> None:
        status = rootfs() / "var/lib/dpkg/status"
        debian.download(packages, out, status, "main contrib non-free non-free-firmware")
        apt.publish(out, [], key())

    return cached("repository-real-driver", [key().fingerprint, str(rootfs()), *packages], build)
