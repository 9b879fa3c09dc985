"""The distributions that can be bootstrapped, and all that differs between them."""

from dataclasses import dataclass, replace
from typing import Literal

from gpunode.model.snapshot.base import Base
from gpunode.plan.bootstrap.actions import Manager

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


ARCHITECTURES = {"x86_64": Architecture("amd64", "x86_64"), "aarch64": Architecture("arm64", "sbsa")}
_DEB_KEY = Key("3bf863cc.pub", "EB693B3035CD5710E231E123A4B469963BF863CC")
_TRIXIE_KEY = Key("8793F200.pub", "02182E60104FCDC26EAE1B8597A5D4CB8793F200")
_RPM_KEY = Key("D42D0685.pub", "610C7B14E068A878070DA4E99CD0A493D42D0685")
_EPEL_KEYS = {
    "8": Key("RPM-GPG-KEY-EPEL-8", "94E279EB8D8F25B21810ADF121EA45AB2F86D6A1"),
    "9": Key("RPM-GPG-KEY-EPEL-9", "FF8AD1344597106ECE813B918A3872BF3228467C"),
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
_PREBUILT = {
    ("rhel", "9"): Prebuilt(
        "kmod-{variant}nvidia-open-{release}-{kernel}",
        "To avoid that, enable Red Hat's Extensions repository before the install. If it has signed "
        "modules for this kernel, gpunode installs them instead of building with DKMS, and holds the "
        "kernel.",
    ),
    ("almalinux", "9"): Prebuilt(
        "kmod-{variant}nvidia-open",
        "That is not needed if AlmaLinux's NVIDIA repository has signed modules. gpunode adds that "
        "repository unless gpu_driver_repo is set. It then installs the newest signed version that the "
        "settings allow instead of building with DKMS, and holds the kernel.",
        "almalinux-release-nvidia-driver",
    ),
}

DISTRIBUTIONS = (
    replace(_UBUNTU, version="22.04", codename="jammy"),
    replace(_UBUNTU, version="24.04", codename="noble"),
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
    ),
    *(
        replace(
            _RHEL,
            name=name,
            id=id,
            version=version,
            cuda_directory=f"rhel{version}",
            prerequisite=_EPEL,
            epel_package=epel,
            epel_key=_EPEL_KEYS[version],
            has_matched_headers=version != "8",
            prebuilt=_PREBUILT.get((id, version)),
        )
        for name, id, epel in (
            ("RHEL", "rhel", ""),
            ("Rocky Linux", "rocky", "epel-release"),
            ("AlmaLinux", "almalinux", "epel-release"),
        )
        for version in ("8", "9")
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


def refusal(id: str, version: str, architecture: str) -> str | None:
    """Return why the system cannot be bootstrapped, or None if it can."""
    if find(id, version) is None:
        names = ", ".join(f"{known.name} {known.version}" for known in DISTRIBUTIONS)
        system = f"{id} {version}".strip() or "a system without os-release"
        return f"gpunode cannot install packages on {system}. It supports {names}."
    if architecture not in ARCHITECTURES:
        return (
            f"gpunode cannot install packages on {architecture}. It supports {' and '.join(ARCHITECTURES)}."
        )
    return None


def of(base: Base) -> Distribution | None:
    """Return the host's distribution, or None if that or the architecture is not supported."""
    return find(base.distribution, base.version) if base.architecture in ARCHITECTURES else None
