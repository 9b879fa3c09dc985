"""What `cluster pods`, `recover`, `probes` and `smoke` add to the `--json` document."""

from typing import Literal

from pydantic import BaseModel

from gpunode.cluster.workloads.gpu_check import GpuCheck, Result
from gpunode.cluster.workloads.holders import Holders
from gpunode.cluster.workloads.probes import Probes
from gpunode.cluster.workloads.smoke import NodeResult
from gpunode.report.model import Check, HostReport, Status
from gpunode.rules.explain.ranking import explain
from gpunode.rules.registry import all_rules

MOST_CAUSES = 3
STATUSES: dict[Result, Status] = {"passed": "healthy", "failed": "errors", "not-checked": "failed"}


class LikelyCause(BaseModel):
    rule: str
    meaning: str


class Recovery(BaseModel):
    pod: str
    workload: str
    action: Literal["evict", "delete"]
    notices: list[str]
    before: list[GpuCheck]
    applied: bool = False
    new_pod: str | None = None
    new_node: str | None = None
    problem: str | None = None  # Why there is no new pod that is ready.
    after: list[GpuCheck] = []
    causes: list[LikelyCause] = []

    @property
    def result(self) -> Result:
        results = {check.result for check in self.after}
        if "failed" in results:
            return "failed"
        return "passed" if results == {"passed"} and not self.problem else "not-checked"


class SmokeResult(NodeResult):
    causes: list[LikelyCause]


class WorkloadKeys(BaseModel):
    """The top-level keys that these commands add. Each command sets only its own."""

    holders: Holders | None = None
    recovery: Recovery | None = None
    probes: Probes | None = None
    smoke: list[SmokeResult] | None = None
    left_behind: list[str] | None = None

    def given(self) -> dict[str, object]:
        return self.model_dump(include=self.model_fields_set)


def causes_of(text: str) -> list[LikelyCause]:
    causes = [cause for cause in explain(text, all_rules()).causes if cause.matched]
    return [LikelyCause(rule=cause.rule.id, meaning=cause.rule.meaning) for cause in causes[:MOST_CAUSES]]


def as_verification(checks: list[GpuCheck]) -> list[Check]:
    return [Check(where="container", result=check.result, detail=check.detail) for check in checks]


def of_smoke(outcome: SmokeResult) -> HostReport:
    check = outcome.check
    message = None if check.result == "passed" else check.detail
    status, verification = STATUSES[check.result], as_verification([check])
    return HostReport(name=outcome.node, status=status, message=message, verification=verification)


def of_recovery(node: str, recovery: Recovery) -> HostReport:
    status: Status = "changed" if recovery.result == "passed" else STATUSES[recovery.result]
    return HostReport(
        name=node,
        status=status if recovery.applied else "pending",
        message=recovery.problem,
        applied=recovery.applied,
        notices=recovery.notices,
        verification=as_verification(recovery.after),
    )


def of_holders(holders: Holders, unread: dict[str, str]) -> list[HostReport]:
    """Return a report for each unread host, and for each Node whose host was read."""
    reports = [HostReport(name=name, status="failed", message=why) for name, why in unread.items()]
    for node in holders.nodes:
        if lacking := [pod.name for pod in node.pods if pod.has_gpu is False]:
            message = f"These pods lack their GPU: {', '.join(lacking)}."
            reports.append(HostReport(name=node.name, status="errors", message=message))
        elif node.host:
            status: Status = "failed" if node.unknown else "healthy"
            reports.append(HostReport(name=node.name, status=status, message=node.unknown or None))
    return reports
