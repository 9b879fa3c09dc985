"""The distributions that can be bootstrapped, and all that differs between them."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, get_args

from gpunode.model.snapshot.base import System

Manager = Literal["apt", "dnf", "zypper"]
Family = Literal["ubuntu", "debian", "rhel", "suse"]
Origin = Literal["distribution", "nvidia"]


@dataclass(frozen=True)
class Architecture:
    deb: str  # Also Go's name for it.
    cuda: str  # The directory in NVIDIA's repository.


@dataclass(frozen=True)
class Key:
    file: str
    fingerprint: str


@dataclass(frozen=True)
class Prebuilt:
    """Signed open modules, in a repository that a fresh host lacks."""

    package: str  # {variant}, {release} and {kernel} are filled in.
    advice: str
    repository_package: str = ""  # The one that adds that repository.


@dataclass(frozen=True)
class Distribution:
    name: str
    id: str  # As in os-release.
    version: str
    family: Family
    manager: Manager
    initramfs: tuple[str, ...]  # The kernel's release follows.
    origins: tuple[Origin, ...]  # Of its driver, the usual one first.
    codename: str = ""
    cuda_directory: str = ""
    cuda_arm_directory: str = ""  # Where that differs.
    cuda_key: Key | None = None
    # The last long-term branch for Maxwell, Pascal and Volta, and one that drives Blackwell.
    default_branch: int = 580
    first_branch: int = 570  # In NVIDIA's repository, under the names that we know.
    own_branch: int | None = None  # The only one that the distribution has.
    prerequisite: str = ""  # How to get the repositories that the driver's dependencies are in.
    epel_package: str = ""  # Where the distribution's own repositories have one that adds EPEL.
    epel_key: Key | None = None
    has_matched_headers: bool = False
    prebuilt: Prebuilt | None = None
    first_open_release: str = "0"  # The open modules of earlier drivers do not build for its kernel.
    build_tools: tuple[str, ...] = ()  # What its dkms needs, and does not depend on.
    # For rpm: a pattern for the start of a kernel's release, and that kernel's package if not `kernel`.
    kernel_names: tuple[tuple[str, str], ...] = ()
    compilers: tuple[tuple[str, str], ...] = ()  # Such a pattern, and the script that selects its compiler.
    kernel_extras: tuple[str, ...] = ()  # For rpm: the parts of a kernel that the driver needs besides.


ARCHITECTURES = {"x86_64": Architecture("amd64", "x86_64"), "aarch64": Architecture("arm64", "sbsa")}
_DEB_KEY = Key("3bf863cc.pub", "EB693B3035CD5710E231E123A4B469963BF863CC")
_TRIXIE_KEY = Key("8793F200.pub", "02182E60104FCDC26EAE1B8597A5D4CB8793F200")
_RPM_KEY = Key("D42D0685.pub", "610C7B14E068A878070DA4E99CD0A493D42D0685")
_EL10_KEY = Key("CDF6BA43.pub", "327FC5D76A76DC2099AEF71F7ABC4241CDF6BA43")
_EPEL_KEYS = {
    "8": Key("RPM-GPG-KEY-EPEL-8", "94E279EB8D8F25B21810ADF121EA45AB2F86D6A1"),
    "9": Key("RPM-GPG-KEY-EPEL-9", "FF8AD1344597106ECE813B918A3872BF3228467C"),
    "10": Key("RPM-GPG-KEY-EPEL-10", "7D8D15CBFC4E62688591FB2633D98517E37ED158"),
}
_TOOLS, _DRACUT = ("update-initramfs", "-u", "-k"), ("dracut", "--force", "--kver")

_UBUNTU = Distribution(
    *("Ubuntu", "ubuntu", "", "ubuntu", "apt", _TOOLS, ("distribution",)),
    prerequisite="Enable the restricted and multiverse components in apt's sources.",
)
_DEBIAN = Distribution(
    *("Debian", "debian", "", "debian", "apt", _TOOLS, ("nvidia", "distribution")),
    prerequisite="Enable the contrib, non-free and non-free-firmware components in apt's sources.",
)
_RHEL = Distribution("RHEL", "rhel", "", "rhel", "dnf", _DRACUT, ("nvidia",), cuda_key=_RPM_KEY)
_SLES = Distribution(
    *("SLES", "sles", "15", "suse", "zypper", _DRACUT, ("nvidia",)),
    cuda_directory="sles15",
    cuda_key=_RPM_KEY,
    prerequisite="Check gpu_driver_repo, and enable the Basesystem and Development Tools modules.",
)
_EPEL = (
    "Set gpu_epel_repo to https://dl.fedoraproject.org/pub/epel or to a mirror, because dkms comes from EPEL."
)
_RED_HATS = Prebuilt(
    "kmod-{variant}nvidia-open-{release}-{kernel}",
    "To avoid that, enable Red Hat's Extensions repository before the install. If it has signed "
    "modules for this kernel, gpunode installs them instead of building with DKMS, and holds the "
    "kernel.",
)
_ALMAS = Prebuilt(
    "kmod-{variant}nvidia-open",
    "That is not needed if AlmaLinux's NVIDIA repository has signed modules. gpunode adds that "
    "repository unless gpu_driver_repo is set. It then installs the newest signed version that the "
    "settings allow instead of building with DKMS, and holds the kernel.",
    "almalinux-release-nvidia-driver",
)


def _like_rhel(version: str, rebuild: Distribution) -> Distribution:
    """Return one release of RHEL, or of a distribution that NVIDIA's packages for RHEL also fit."""
    return replace(
        rebuild,
        version=version,
        cuda_directory=f"rhel{version}",
        cuda_key=_EL10_KEY if version == "10" else _RPM_KEY,
        first_branch=580 if version == "10" else 570,
        prerequisite=_EPEL,
        epel_package=rebuild.epel_package.format(version),
        epel_key=_EPEL_KEYS[version],
        has_matched_headers=version != "8",
        prebuilt=None if version == "8" else rebuild.prebuilt,
    )


DISTRIBUTIONS = (
    replace(_UBUNTU, version="22.04", codename="jammy"),
    replace(_UBUNTU, version="24.04", codename="noble"),
    replace(_UBUNTU, version="26.04", codename="resolute", build_tools=("zstd",)),
    replace(
        _DEBIAN,
        version="12",
        codename="bookworm",
        cuda_directory="debian12",
        cuda_key=_DEB_KEY,
        own_branch=535,
    ),
    replace(
        _DEBIAN,
        version="13",
        codename="trixie",
        cuda_directory="debian13",
        cuda_key=_TRIXIE_KEY,
        default_branch=595,
        first_branch=590,
        own_branch=550,
        first_open_release="590.48.01",  # Earlier ones call pci_resize_resource as before Linux 6.12.97.
    ),
    *(
        _like_rhel(version, rebuild)
        for rebuild in (
            replace(_RHEL, prebuilt=_RED_HATS),
            replace(_RHEL, name="Rocky Linux", id="rocky", epel_package="epel-release"),
            replace(_RHEL, name="AlmaLinux", id="almalinux", epel_package="epel-release", prebuilt=_ALMAS),
            replace(
                _RHEL,
                name="Oracle Linux",
                id="ol",
                epel_package="oracle-epel-release-el{}",
                kernel_names=((r".*uek\..*64k", "kernel-uek64k"), (r".*uek\.", "kernel-uek")),
                compilers=(
                    (r"5\.15\..*el8uek", "/opt/rh/gcc-toolset-11/enable"),
                    (r"6\.12\..*el9uek", "/opt/rh/gcc-toolset-14/enable"),
                ),
            ),
        )
        for version in ("8", "9", "10")
    ),
    *(
        _like_rhel(version, replace(_RHEL, name="CentOS Stream", id="centos", epel_package="epel-release"))
        for version in ("9", "10")
    ),
    replace(
        _RHEL,
        name="Amazon Linux",
        id="amzn",
        version="2023",
        cuda_directory="amzn2023",
        prerequisite="Check that the amazonlinux repository is enabled.",
        kernel_names=((r"(?!6\.1\.)(\d+\.\d+)", r"kernel\1"),),
        kernel_extras=("modules-extra",),  # It has the DRM modules that the driver needs.
    ),
    _SLES,
    replace(
        _SLES,
        name="openSUSE Leap",
        id="opensuse-leap",
        cuda_directory="opensuse15",
        cuda_arm_directory="sles15",
        prerequisite="Check gpu_driver_repo, and make sure that the main openSUSE repository is enabled.",
    ),
)


def find(id: str, version: str) -> Distribution | None:
    """Look up os-release's ID and VERSION_ID. ID_LIKE is ignored: a derivative has kernels of its own."""
    versions = (known for known in DISTRIBUTIONS if known.id == id)
    return next((known for known in versions if f"{version}.".startswith(f"{known.version}.")), None)


def of(system: System) -> Distribution | None:
    """Return the host's distribution, or None if gpunode cannot install a driver on it."""
    return find(system.distribution, system.version) if system.architecture in ARCHITECTURES else None


def manager_of(system: System) -> Manager | None:
    """Return the package manager that installs the toolkit and a runtime, also on an unknown distribution."""
    if known := of(system):
        return known.manager
    managers: tuple[Manager, ...] = get_args(Manager) if system.architecture in ARCHITECTURES else ()
    return next((manager for manager in managers if manager == system.manager), None)


def name_of(system: System) -> str:
    known = find(system.distribution, system.version)
    name = f"{known.name if known else system.distribution} {system.version}"
    return name.strip() or "a system without os-release"


def refusal(system: System) -> str:
    """Return why gpunode cannot install a driver, or any package, on a system that `of` does not know."""
    if system.architecture not in ARCHITECTURES:
        known = " and ".join(ARCHITECTURES)
        return f"gpunode cannot install packages on {system.architecture}. It supports {known}."
    if manager_of(system) is None:
        return f"gpunode cannot install packages on {name_of(system)}, which has no apt, dnf or zypper."
    releases = groupby(DISTRIBUTIONS, lambda known: known.name)
    names = "; ".join(f"{name} {', '.join(known.version for known in same)}" for name, same in releases)
    return f"gpunode cannot install a driver on {name_of(system)}. It can on {names}."
