"""The report of one host. Its fields are the `--json` document's."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from gpunode.model.edits import How
from gpunode.model.platform import Supplier
from gpunode.onhost.redact.masking import starred
from gpunode.plan.bootstrap.stage import StageName
from gpunode.report.style import Style, View
from gpunode.rules.rule import Drift, Severity

SCHEMA = 1
Status = Literal[
    "healthy", "changed", "skipped", "saved", "listed", "pending", "errors", "failed", "not-attempted"
]
Outcome = Literal["refused", "rolled-back", "unfinished", "unknown"]
StageStatus = Literal["unchanged", "changed", "pending", "waiting", "withheld", "blocked", "failed"]
EXIT_CODES: dict[Status, int] = {"pending": 2, "errors": 2, "failed": 1, "not-attempted": 1}


CHANGE_KINDS = (
    "file link node remove start stop daemon-reload journal drain uncordon setting load-module "
    "restart-container initramfs remove-key move release"
)


class BaseModel(pydantic.BaseModel):
    # An alias is the key in the JSON.
    model_config = pydantic.ConfigDict(validate_by_name=True, serialize_by_alias=True)

    @pydantic.field_validator("*")
    @classmethod
    def _with_stars(cls, value: Any) -> Any:
        """Replace the placeholders of masked keys and values, which differ between runs, with stars."""
        if isinstance(value, list):
            return [starred(item) if isinstance(item, str) else item for item in value]
        return starred(value) if isinstance(value, str) else value


class ReportedFinding(BaseModel):
    rule: str
    severity: Severity
    evidence: str
    remedy: str
    fix: Annotated[Literal["planned", "applied", "withheld", "none"], Field(alias="cure")]
    blocked_reason: Annotated[str | None, Field(alias="withheld")] = None
    breaks: str = ""
    avoid: str = ""
    explains: list[str] = []
    drift: Drift | None = None

    @property
    def next_step(self) -> str:
        """What to do. The reason for a blocked fix ends in a step of its own, in place of the remedy."""
        return self.blocked_reason or self.remedy


class ReportedNotChecked(BaseModel):
    rule: str
    reason: str


class Change(BaseModel):
    kind: str = Field(examples=[*CHANGE_KINDS.split()])
    path: str
    detail: str = ""
    diff: str = ""
    rules: list[str]
    # Equal for the same edit on two hosts. It knows masked values, so it is never shown or saved.
    fingerprint: int = Field(default=0, exclude=True)
    may_be_customised: bool = Field(default=False, exclude=True)  # By a template of the user's.


class ReportedRestart(BaseModel):
    unit: str
    rules: list[str]
    stops_workloads: bool
    also_loads: list[str]
    how: How = "restart"


class ReportedDisruption(BaseModel):
    subject: str
    cause: str
    workloads: list[str]
    stops_workloads: bool = True  # False for a risk to what does not run now, such as new pods.


class ReportedProcess(BaseModel):
    pid: int
    name: str
    workload: str | None  # Its container, with the pod.
    memory_bytes: int | None


class ReportedInstance(BaseModel):
    index: int
    profile: str
    uuid: str


class ReportedGpu(BaseModel):
    index: int
    name: str | None
    uuid: str | None
    memory_bytes: int | None
    processes: list[ReportedProcess] = []
    mig_instances: list[ReportedInstance] = []


class CheckItem(BaseModel):
    name: str
    result: Literal["passed", "failed", "warning", "not-checked", "not-supported"]
    detail: str = ""


class Check(BaseModel):
    where: Literal["host", "container"]
    result: Literal["passed", "failed", "not-checked"]
    detail: str = ""
    driver_version: str | None = None
    cuda_version: str | None = None
    gpus: list[ReportedGpu] = []
    items: list[CheckItem] = []


class Step(BaseModel):
    kind: Literal["file", "move", "fetch", "refresh", "install", "hold", "run", "service", "reboot"]
    text: str
    diff: str = ""
    done: bool = False


class ReportedBlocker(BaseModel):
    evidence: str
    remedy: str


class ReportedStage(BaseModel):
    name: StageName
    status: StageStatus
    summary: str
    steps: list[Step] = []
    later: str = ""  # What cannot be shown yet, and what it waits for.
    blocked_reason: Annotated[str | None, Field(alias="withheld")] = None
    blockers: list[ReportedBlocker] = []
    notices: list[str] = []


class ReportedPlatform(BaseModel):
    name: str
    is_known: bool
    driver_provider: str  # This and the next are empty if unknown.
    driver_directory: str
    gpu_suppliers: list[Supplier]


class Kept(BaseModel):
    kind: Literal["package", "hold", "key", "file"]
    name: str
    detail: str  # A package's version, or else why it stays.


class HostReport(BaseModel):
    name: str
    status: Status
    message: str | None = None  # Why the host was skipped, or failed.
    run: str | None = None  # The id of the run, once that has begun to change this host.
    applied: bool = False
    outcome: Outcome | None = None  # Of a change that failed.
    platform: ReportedPlatform | None = None  # Of a live host that has GPUs.
    findings: list[ReportedFinding] = []
    not_checked: list[ReportedNotChecked] = []
    changes: list[Change] = []
    restarts: list[ReportedRestart] = []
    disruptions: list[ReportedDisruption] = []
    notices: list[str] = []
    owed: list[str] = []
    verification: list[Check] = []
    stages: list[ReportedStage] = []  # Of a bootstrap or a package fix.
    kept: list[Kept] = []  # What an uninstall leaves on the host.
    was_foreseen: bool = Field(default=False, exclude=True)  # Of the errors left after a change.
    checked_by: list[str] = Field(default=[], exclude=True)  # The rules that apply to it, if it was read.
    is_container: bool = Field(default=False, exclude=True)  # gpunode ran inside it, and saw no host.
    is_provisional: bool = Field(default=False, exclude=True)  # Earlier operations of the run may outdate it.
    versions: list[tuple[str, str]] = Field(default=[], exclude=True)  # Of the "driver" and each "toolkit".

    @property
    def has_unfixable_errors(self) -> bool:
        errors = (finding for finding in self.findings if finding.severity == "error")
        return any(error.fix in ("withheld", "none") for error in errors)

    @property
    def drifted(self) -> list[ReportedFinding]:
        """The findings of a version that differs from its setting, less those that this run has fixed."""
        return [finding for finding in self.findings if finding.drift and finding.fix != "applied"]

    @property
    def keeps_drift(self) -> bool:
        """Whether there is drift that this run's changes, planned or made, do not end."""
        return any(finding.fix != "planned" for finding in self.drifted)

    @property
    def is_bad(self) -> bool:
        return self.status in ("errors", "failed", "not-attempted")

    @property
    def falls_short(self) -> bool:
        """Whether a host whose turn is over has failed, has errors or still has changes pending."""
        return self.is_bad or self.status == "pending"


@dataclass(frozen=True)
class RunReport:
    command: str
    hosts: list[HostReport]
    error: str | None = None  # Of the run as a whole.
    view: View = "diagnosis"
    style: Style = field(default_factory=Style)


def exit_code(reports: list[HostReport]) -> int:
    codes = {EXIT_CODES.get(report.status, 0) for report in reports}
    return 1 if 1 in codes else max(codes, default=0)
