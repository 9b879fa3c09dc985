"""The schema of a request to a host, and of its reply. Both travel as JSON.

mypy checks the controller and `onhost` against this file, which itself never travels. A test checks real
requests and replies against it. The schema of a snapshot is `gpunode.model.snapshot.model.Snapshot`.
"""

from typing import Any, Literal

from typing_extensions import TypedDict

# What to read. `gpunode.model.snapshot.reads` explains these two.

class PrefetchHint(TypedDict):
    pattern: str
    paths: list[tuple[str, str]]
    each: str

class ReadGroup(TypedDict):
    paths: list[tuple[str, str]]
    units: list[str]
    processes: str
    flags: list[str]
    variables: list[str]
    unshown: list[str]
    versions: list[str]
    prefetch: list[PrefetchHint]

class EarlierSnapshot(TypedDict):
    boot_id: str
    driver: dict[str, Any]

# What to change.

class FileRequest(TypedDict):
    path: str
    sha256: str | None  # Of the file that the plan was made from.
    content: str | None  # Masked, one character for each byte. With no link either, the file is removed.
    lenders: list[str]  # The other files from which masked values were copied.
    secrets: dict[str, str]  # What the placeholders hide that the settings bring into `content`.
    link: str | None
    validator: list[str]

class DevicesRequest(TypedDict):
    root: str
    use_links: bool
    paths: list[str]

class ValueRequest(TypedDict):
    path: str
    seen: str
    value: str

class EngineState(TypedDict, total=False):
    """What an engine must show once it has loaded its files."""

    handlers: dict[str, str]  # The binary of each. An empty one stands for any.
    default: str | None
    without: list[str]  # The handlers that it must not have.
    without_cri: bool
    unset: dict[str, Any]  # See `change.restart_step._activate`.

class TrialStart(TypedDict):
    inputs: list[str]  # The paths that the engine loads.
    copy: dict[str, Any]  # A `gpunode.model.engines.rehearsal.Copy`. Empty if none can be started.
    why_not: str
    is_optional: bool

class RestartRequest(EngineState):
    unit: str
    socket: str
    seconds: int
    log: str
    validator: list[str]
    loads: list[str]  # Others' changes, which have waited for a restart.
    how: Literal["restart", "reload", "watch"]
    as_before: EngineState  # For a rollback.
    rehearsal: TrialStart

class RehearsalRequest(TypedDict):
    """Restarts, with the files that they load: new ones, or the backups of the runs to revert."""

    files: list[FileRequest]
    loaded: list[str]  # The patterns of the files that engines load, which no scratch file may match.
    reverts: list[int]  # The numbers of runs in the journal.
    restarts: list[RestartRequest]

class Changes(RehearsalRequest):
    """The keys that the kinds of change in `gpunode.plan.changes` write, and `change.steps` reads."""

    stamps: dict[str, float | None]  # The change times of the other files that the plan depends on.
    devices: DevicesRequest | None
    settings: list[ValueRequest]
    loads: list[str]
    unloads: list[str]
    char_links: bool  # Whether the device nodes of a loaded module get links in /dev/char.
    card_owners: dict[str, str]  # The kernel driver of each GPU.
    new_default_of: list[str]  # The units whose default handler becomes NVIDIA's.
    reload: Literal["if-safe", "forced", "owed"] | None
    starts: list[str]
    stops: list[str]
    container_restarts: list[str]

class CheckRequest(TypedDict):
    """One test container."""

    handler: str
    by: str
    devices: list[str]
    annotation: str
    unit: str
    socket: str
    sandbox_image: str
    needs: list[str]  # The access methods that a plan must give up before this container may fail.

class HealthChecks(TypedDict):
    host_gpus: list[str]  # The UUIDs that NVML must still list.
    guards: list[CheckRequest]  # Each that works before the change must work after it.
    given_up: list[str]
    checks: list[CheckRequest]  # Only reported.
    defaults: list[CheckRequest]  # One for each engine's default handler.

class Origin(TypedDict):
    """What the controller adds to an entry of the history."""

    user: str
    controller: str
    actor: str
    version: str
    rules: list[str]

class PlanRequest(Changes, HealthChecks):
    origin: Origin
    batch: str  # The run's id.
    revision: int  # Of the journal that the plan was made from.
    driver_roots: list[str]
    has_gpus: bool

# The files of a bootstrap. `lock` is a file on the host that each request locks.

class Download(TypedDict):
    url: str
    login: list[str] | None  # The user and the password.
    proxies: dict[str, str]  # As environment variables.

class PlaceRead(TypedDict):
    verb: Literal["read"]
    lock: str
    source: Download

class PlaceMove(TypedDict):
    verb: Literal["move"]
    lock: str
    path: str
    to: str

class PlacePut(TypedDict):
    verb: Literal["put"]
    lock: str
    path: str
    content: str  # Base64.
    mode: int
    expected: str | None  # The SHA-256 of the present file: empty if there is none, and None for any.

class PlaceReceive(TypedDict):
    verb: Literal["receive"]
    lock: str
    path: str
    offset: int
    content: str  # Base64.

class PlaceFetch(TypedDict):
    verb: Literal["fetch"]
    lock: str
    path: str
    mode: int
    name: str  # For messages.
    source: Download | None  # None for a file that was uploaded.
    sha256: str
    fingerprints: list[str]

Placing = PlaceRead | PlaceMove | PlacePut | PlaceReceive | PlaceFetch

class Request(TypedDict, total=False):
    # Each of these five is answered alone, with no snapshot.
    history: bool  # With `guests`, also those of the kind nodes.
    leftovers: bool  # What an uninstall removes beside its transaction. `guests` counts here and below too.
    forget: str  # Removes gpunode's state, and writes this line to the system's log.
    placing: Placing
    words: str  # A program's output, to be cleared of masked values.
    # What is done before the snapshot is taken.
    container_checks: list[CheckRequest]
    plan: PlanRequest | None  # None where only kind nodes change.
    # What the snapshot covers.
    reads: list[ReadGroup]
    deep: bool  # Also the checks that take seconds.
    earlier: EarlierSnapshot  # Its answer from NVML is reused within the same boot.
    revert: str | None  # What a revert of the `last` run, of `all`, or of the run with this id would do.
    rehearse: RehearsalRequest
    guests: dict[str, Request]  # Also the kind nodes, with a request for some of them by id.
    kube_tools: bool
    # The transport adds these two.
    run_key: str  # It keys the placeholders of masked values.
    lock_tokens: list[str]  # Of the runs whose lock does not keep this request out.
    # A host adds this for a kind node.
    driver: dict[str, Any]

class Reply(TypedDict, total=False):
    snapshot: dict[str, Any]
    applied: bool  # The plan's change stays, even if there is also a `failure`.
    failure: str
    outcome: str  # How a failure left the host: a constant of `onhost.failure`, or `unknown`.
    reserved_by: str | None  # The token of a run that holds the host during a reboot.
    kube_tools: list[dict[str, Any]]
    histories: list[dict[str, Any]]  # Each a `gpunode.model.snapshot.journal.History`.
    leftovers: dict[str, dict[str, Any]]  # Each a `gpunode.plan.revert.leftovers.Leftovers`, by kind node.
    words: str
    text: str  # What a `PlaceRead` downloaded.
    saved: bool  # The snapshot comes from a file.
    # These two pass only between a kind node and its host.
    cannot_enter: str
    problem: str  # What a late rollback left. Empty if it undid everything.
