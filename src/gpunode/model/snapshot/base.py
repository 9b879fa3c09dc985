"""The operating system under the driver. Only a bootstrap and the package fixes ask for it."""

from pydantic import BaseModel

from gpunode.model.snapshot.kernel import Build


class Installed(BaseModel):
    version: str  # Without an rpm's epoch.
    is_held: bool = False
    is_configured: bool = True


class Source(BaseModel):
    """An enabled repository."""

    path: str
    url: str  # With no login and no final slash.
    is_read: bool = False  # Whether its list of packages is in the local cache.

    def is_at(self, url: str) -> bool:
        """Compare addresses as apt does, to which http and https are one repository."""
        return self.url.partition(":")[2] == url.rstrip("/").partition(":")[2]


class PciDevice(BaseModel):
    address: str
    device: int
    owner: str = ""  # The driver that it is bound to, or reserved for.


class Space(BaseModel):
    filesystem: int
    free: int
    is_read_only: bool = False


class BootImage(BaseModel):
    changed: float
    size: int


class SigningKey(BaseModel):
    """The key that DKMS signs modules with."""

    path: str
    is_enrolled: bool
    is_pending: bool  # Imported, and waiting for someone at the console.


class System(BaseModel):
    """What decides whether packages can be installed. A shell can tell this much without Python."""

    distribution: str  # This and the version are from os-release.
    version: str
    architecture: str  # As uname says it.
    manager: str = ""  # Of its packages, whether or not gpunode can use it.


class Base(System):
    codename: str = ""
    kernel: str
    cloud: str = ""  # aws or azure, if the firmware says so.
    is_image_based: bool = False
    is_selinux_enforcing: bool = False

    installed: dict[str, Installed] | None = None  # None if the database could not be asked.
    was_dpkg_interrupted: bool = False
    sources: list[Source] = []
    offered: dict[str, list[str]] = {}  # Versions in the local cache, of the packages that concern us.
    are_offers_whole: bool = True  # Not if a list was too large to read, or packed in an unknown way.
    refreshed: float | None = None  # When the lists were last read.

    gpus: list[PciDevice] = []
    switches: list[PciDevice] = []
    has_nvlink5: bool = False  # Its switches show only as a Mellanox bridge.
    space: dict[str, Space] = {}
    runfile: str = ""  # Its uninstaller.
    runs_open_modules: bool = False
    module_options: dict[str, list[str]] = {}  # The driver's options that each modprobe.d file names.
    static_units: list[str] = []  # Those of the driver's that udev starts, and that cannot be enabled.
    signing_key: SigningKey | None = None

    builds: list[Build] = []  # For the newest kernels, whether or not the driver works.
    kernels_with_headers: list[str] = []

    now: float = 0
    booted: float = 0
    initramfs: dict[str, BootImage] = {}  # By kernel.
    changed: dict[str, float] = {}  # The change time of each modprobe.d file and nvidia module.

    def version_of(self, package: str) -> str | None:
        """Return the package's version, or None unless it is installed and configured."""
        found = (self.installed or {}).get(package)
        return found.version if found and found.is_configured else None

    def is_held(self, package: str) -> bool:
        found = (self.installed or {}).get(package)
        return bool(found and found.is_held)

    def is_since_boot(self, time: float | None) -> bool:
        """Return whether `time` is in this boot. A future time, from a wrong clock, would count for ever."""
        return time is not None and self.booted < time <= self.now
