"""The kernel's part of a snapshot."""

# ruff: noqa: RUF012  # pydantic copies each default.

from gpunode.model.snapshot.record import Record


class LoadedModule(Record):
    holders: list[str] = []  # The modules that depend on it.
    users: int = 0  # Its other references, such as open files.


class Build(Record):
    """NVIDIA's modules for one installed kernel."""

    release: str
    files: dict[str, str]  # By module.
    has_image: bool = True
    has_headers: bool = True
    version: str = ""  # This and the next two are known only where modinfo was asked.
    is_signed: bool | None = None
    is_open: bool | None = None


class PciCard(Record):
    """What /sys says of a card, with or without a driver. An id is 0 if it could not be read."""

    address: str
    device: int = 0
    subsystem_vendor: int = 0
    subsystem: int = 0
    memory_regions: int | None = None  # How many of its BARs have an address.
    has_failed_to_wake: bool = False  # From runtime power management.


class MemoryPolicy(Record):
    """How the kernel treats the memory of GPUs."""

    page_bytes: int
    onlines_as: str  # What it does with memory that a driver adds; empty if it cannot add any.
    has_gpu_memory: bool  # As a NUMA node.
    coherent_mode: str  # The driver's option; empty if it is unset.
    is_hmm_off: bool | None  # None if nvidia-uvm is not loaded, or has no such option.


class DkmsSource(Record):
    name: str
    log: str = ""  # Of a build that failed.


class Ban(Record):
    module: str
    place: str
    line: str
    is_heeded: bool = True  # Not if modprobe reads it otherwise than it was meant.


class ClosedNode(Record):
    path: str
    mode: int
    uid: int
    gid: int
    group: str


class Assignment(Record):
    path: str
    target: str  # The path with its links followed.
    value: int | None  # None if the kernel would refuse it.
    meant: int | None = None  # Also one in quotes.


class Tunable(Record):
    value: int
    set_by: list[Assignment] = []  # In the order of reading.


class InotifyUser(Record):
    uid: int
    instances: dict[str, int]  # By program.
    watches: dict[str, int]


class Inotify(Record):
    is_whole: bool
    users: list[InotifyUser]


class Selinux(Record):
    is_enforcing: bool = False
    booleans: dict[str, bool] = {}


class Kernel(Record):
    release: str
    distributions: list[str]
    card_owners: dict[str, str]  # By PCI address; empty for a free card.
    loaded: dict[str, LoadedModule]
    builds: list[Build]  # Oldest first. Older kernels' only while the driver does not work.
    dkms: list[DkmsSource]
    has_headers: bool
    bans: list[Ban]
    loads_no_modules: bool = False
    is_in_lxc: bool = False  # Then the kernel is another machine's.
    secure_boot: bool
    demands_signatures: bool
    has_control_node: bool
    closed_nodes: list[ClosedNode]
    linker_cache: dict[str, bool] | None  # Whether each of the driver's libraries in it exists.
    has_cgroup_v2: bool
    tunables: dict[str, Tunable]
    inotify: Inotify
    selinux: Selinux
    cards: list[PciCard] = []
    runs_open_modules: bool | None = None
    has_gsp_firmware: bool | None = None  # Of the loaded module's version.
    memory: MemoryPolicy | None = None

    @property
    def build(self) -> Build | None:
        """The modules for the running kernel, or None if that kernel has no index of its modules."""
        return next((build for build in self.builds if build.release == self.release), None)

    @property
    def cards_for_virtual_machines(self) -> list[str]:
        """The addresses of the cards that are set aside for virtual machines."""
        owners = self.card_owners.items()
        return [card for card, owner in owners if "vfio" in owner or owner in ("pci-stub", "pciback")]

    @property
    def gives_all_cards_to_virtual_machines(self) -> bool:
        return 0 < len(self.cards_for_virtual_machines) == len(self.card_owners)

    def ban_of(self, module: str) -> Ban | None:
        bans = (ban for ban in self.bans if ban.module == module)
        return max(bans, key=lambda ban: ban.is_heeded, default=None)


class KernelLine(Record):
    seconds_ago: float
    text: str


class KernelLog(Record):
    """The lines of this boot's kernel log that concern GPUs."""

    error: str | None = None
    lines: list[KernelLine] = []  # Oldest first.
    reaches_back: float | None = None  # In seconds, where the kernel has overwritten the start of the boot.


class CgroupVersions(Record):
    """The versions of the programs that write a container's device rules."""

    systemd: int | None
    runc: dict[str, dict[str, str]]  # By engine's address, then by path. Empty where it cannot be read.
