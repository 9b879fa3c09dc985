"""The snapshot of a host, which tells "absent" from "unreadable" from "not collected"."""

# ruff: noqa: RUF012  # pydantic copies each default.
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

from packaging.version import Version
from pydantic import Field, ValidationError

from gpunode.errors import BadFileError, HostError, LimitError, UnreadableFileError
from gpunode.model.snapshot.base import Base
from gpunode.model.snapshot.dra import DraTraces
from gpunode.model.snapshot.gpus import ContainerCheck, Driver
from gpunode.model.snapshot.images import Inside
from gpunode.model.snapshot.journal import HistoryEntry, Journal, Undo
from gpunode.model.snapshot.kernel import CgroupVersions, Kernel, KernelLog
from gpunode.model.snapshot.mig import MigManagers
from gpunode.model.snapshot.operator import OperatorTraces
from gpunode.model.snapshot.reads import Kind, NotCollectedError
from gpunode.model.snapshot.record import Record
from gpunode.model.snapshot.rehearsal import Rehearsal
from gpunode.model.snapshot.toolkit_install import ToolkitInstall
from gpunode.model.snapshot.workloads import Failures, GpuContainers, Membership, Store, Workload
from gpunode.onhost import encoding
from gpunode.onhost.collect.collector import FORMAT
from gpunode.onhost.system.tree import is_pattern

T = TypeVar("T")


def from_wire(content: str | None) -> str | None:
    """Return the text of a file's content in a snapshot, or None for an absent file."""
    return None if content is None else encoding.from_wire(content)


class File(Record):
    content: str | None = None  # Masked, one character for each byte; None if absent.
    sha256: str | None = None
    link: str | None = None
    error: str | None = None
    is_as_read: bool = Field(default=True, exclude=True)  # Not as a plan will leave it.


class Listing(Record):
    paths: list[str]
    error: str | None = None


class Program(Record):
    executable: bool
    script: str = ""


class GeneratedSpec(Record):
    text: str = ""
    error: str | None = None


class Unit(Record):
    active: str
    enabled: bool
    main_pid: int
    invocation: str
    needs_reload: bool = False
    kill_mode: str
    restarts_with_it: list[str]
    started: float | None
    exit_status: int = 0  # Of its last command, even where the unit takes that for a success.
    was_skipped: bool = False  # A condition was not met at its last start.
    files: list[str]  # Its unit file, drop-ins and environment files.
    program: str
    verb: str  # The program's subcommand.
    flags: dict[str, str]
    environment: dict[str, str]

    @property
    def meant_to_run(self) -> bool:
        """Whether the service is running or trying to, unlike a service that someone stopped."""
        return self.active in ("active", "activating", "reloading", "failed")


class Process(Record):
    pid: int
    name: str
    program: str
    directory: Annotated[str, Field(alias="folder")]
    unit: str
    flags: dict[str, str]
    uid: int = 0


class LiveHandler(Record):
    shim: str
    binary: str
    systemd_cgroup: bool
    no_pivot: bool


class Cri(Record):
    """What a running engine says of itself."""

    error: str | None = None
    default: str = ""
    handlers: dict[str, LiveHandler] = {}
    facts: dict[str, Any] = {}  # What only this kind of engine has.


class HandlerParts(Record):
    """What a running containerd's handlers name besides their binaries, and what it has to offer them."""

    handlers: dict[str, dict[str, str]]
    plugins: dict[str, list[str]]  # The snapshotters and sandboxers that it has loaded.
    shim_directories: Annotated[list[str], Field(alias="shim_folders")]


class StrayKubeconfig(Record):
    """A kubeconfig that Helm reads on a k3s or RKE2 server, and that is for another cluster."""

    account: str
    path: str
    server: str
    servers_path: str


class PlatformSigns(Record):
    system: str = ""  # The distribution's name.
    distribution: str = ""  # These two are os-release's ID and VERSION_ID.
    version: str = ""
    cloud: Literal["gke", "eks", "aks", ""] = ""
    has_nodeadm: bool = False  # It writes containerd's config.toml at each boot.
    jetson_release: str = ""
    has_docker_desktop: bool = False
    other_managers: list[str] = []


class KindNodeSnapshot(Record):
    """A kind node. It has a snapshot if it has the driver and could be entered."""

    id: str
    name: str
    runtime: str
    asks_for_gpus: bool
    has_driver: bool
    error: str | None = None
    snapshot: "Snapshot | None" = None


class Snapshot(Record):
    format: int
    host: str = ""
    live: bool
    files: dict[str, File]
    listings: dict[str, Listing]
    programs: dict[str, Program]
    sockets: dict[str, Cri]
    units: dict[str, Unit]
    versions: dict[str, str]
    verdicts: dict[str, str] = {}  # An engine's own reason for rejecting its configuration.
    handler_parts: dict[str, HandlerParts] = {}  # By socket.
    base_specs: dict[str, str] = {}  # Why containerd could not load each; empty if it could.
    processes: list[Process]
    change_times: Annotated[dict[str, float | None], Field(alias="stamps")]
    node_numbers: dict[str, tuple[int, int]] = {}  # Of those paths that are devices.
    journal: Journal
    undo: Undo | None = None
    named_run: list[HistoryEntry] = []  # The entries of the run whose id a revert was given.
    rehearsals: dict[str, Rehearsal] | None = {}  # By unit. None from a live host that was asked for none.
    system_uuid: str = ""
    cluster: Membership | None = None
    # Why gpunode's own pod could not run under the default runtime. The controller adds it.
    default_runtime_error: str = ""
    workloads: list[Workload] = []
    stores: dict[str, Store] = {}  # By directory or socket, and only those that a plan asked for.
    gpu_containers: GpuContainers | None = None
    inside: Inside | None = None  # Set if gpunode ran in an application's container, and saw only that.
    failures: Failures | None = None
    stray_kubeconfigs: list[StrayKubeconfig] = []
    operator: OperatorTraces | None = None
    dra: DraTraces | None = None
    boot_id: str = ""
    systemd: bool = False
    is_etc_in_memory: bool = False
    cgroup_versions: CgroupVersions | None = None
    driver: Driver | None = None  # None for a tree of files.
    kernel: Kernel | None = None
    kernel_log: KernelLog | None = None
    platform: PlatformSigns = PlatformSigns()
    mig_managers: MigManagers | None = None  # None where no GPU supports MIG.
    toolkit_install: ToolkitInstall | None = None
    base: Base | None = None
    generated_specs: dict[str, GeneratedSpec] = {}  # By command, and only those that a rule asked for.
    reload_would_cut_off: list[str] = []
    containers: list[ContainerCheck] = []
    kind_nodes: Annotated[list[KindNodeSnapshot], Field(alias="guests")] = []
    is_saved: bool = Field(default=False, exclude=True)  # So what it lacks cannot be read again.

    @property
    def owes_reload(self) -> bool:
        return self.live and not self.inside and self.journal.owed_reload == self.boot_id

    @cached_property
    def workloads_by_id(self) -> dict[str, Workload]:
        return {workload.id: workload for workload in self.workloads}

    @property
    def system(self) -> Base:
        """The `base` part, for callers that need it. Raises `NotCollectedError` if it is missing."""
        if self.base is None:
            raise NotCollectedError("base", "/")
        return self.base

    def file(self, path: str) -> File:
        file = _collected(self.files, "file", path)
        if file.error and (limit := re.match(r"larger than .*|.*(?=, which is gpunode's limit)", file.error)):
            raise LimitError(f"{limit[0]}, which is gpunode's limit", path=path)
        if file.error:
            raise UnreadableFileError(f"{path} cannot be read: {file.error}")
        return file

    def is_absent(self, path: str) -> bool:
        file = _collected(self.files, "file", path)
        return file.content is None and file.error is None

    def text(self, path: str) -> str | None:
        """Return the file's masked text, or None if the file is absent."""
        return from_wire(self.file(path).content)

    def parsed(self, path: str, parse: Callable[[str], T]) -> T:
        """Parse the file, and name it in any error. An absent file parses as an empty file."""
        try:
            return parse(self.text(path) or "")
        except BadFileError as error:
            raise error.at(path) from None

    def glob(self, pattern: str) -> list[str]:
        if not is_pattern(pattern):
            return [pattern]
        listing = _collected(self.listings, "file", pattern)
        if listing.error and listing.error.startswith("it matches more than"):
            raise LimitError(f"{listing.error}, which is gpunode's limit", path=pattern)
        if listing.error:
            raise UnreadableFileError(f"{pattern} cannot be listed: {listing.error}")
        return listing.paths

    def program(self, path: str) -> Program:
        return _collected(self.programs, "program", path)

    def changed_at(self, path: str) -> float | None:
        """Return when someone other than gpunode last changed the path, or None if it is absent."""
        return _collected(self.change_times, "stamp", path)

    def cri(self, socket: str) -> Cri:
        return _collected(self.sockets, "socket", socket)

    def spec_error(self, path: str) -> str:
        return _collected(self.base_specs, "base-spec", path)

    def generated_spec(self, command: str) -> GeneratedSpec:
        return _collected(self.generated_specs, "cdi-spec", command)

    def version_of(self, program: str) -> Version | None:
        number = re.search(r"\sv?(\d+\.\d+\.\d+)", self.versions.get(program, ""))
        return Version(number[1]) if number else None


def _collected(entries: Mapping[str, T], kind: Kind, path: str) -> T:
    if path not in entries:
        raise NotCollectedError(kind, path)
    return entries[path]


def load_snapshot(document: Any) -> Snapshot:
    """Validate a snapshot's document. Raise `HostError` if it is malformed or from a newer gpunode."""
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise HostError(
            f"the snapshot has format {version}, which a newer gpunode wrote; upgrade gpunode to read it"
        )
    try:
        return Snapshot.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the document"
        raise HostError(f"not a gpunode snapshot: {where}: {first['msg']}") from None
