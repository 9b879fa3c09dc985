"""The reports of `cluster check`: one for the cluster as a whole, and one for each GPU Node."""

from collections.abc import Mapping

from pydantic import BaseModel

from gpunode.report import build
from gpunode.report.model import HostReport, ReportedFinding, ReportedNotChecked
from gpunode.rules.cluster.diagnose import Verdict
from gpunode.rules.cluster.model.index import ClusterIndex


class CheckedNode(BaseModel):
    name: str
    host: str | None  # Its name in TARGET.
    advertised: dict[str, int]
    plugins: list[str]


def gpu_nodes(survey: ClusterIndex) -> list[CheckedNode]:
    return [
        CheckedNode(
            name=name,
            host=node.host.name if node.host else None,
            advertised=dict(node.advertised),
            plugins=[one.name for one in node.plugins],
        )
        for name, node in survey.gpu_nodes.items()
    ]


def reports(verdicts: Mapping[str, Verdict], unread: Mapping[str, str]) -> list[HostReport]:
    """A host that could not be read may have the name of a Node, which has a report of its own."""
    failed = [build.failed(name + " (host)" * (name in verdicts), why) for name, why in unread.items()]
    return [*(_report(name, verdict) for name, verdict in verdicts.items()), *failed]


def _report(name: str, verdict: Verdict) -> HostReport:
    has_errors = any(one.severity == "error" for one in verdict.findings)
    return HostReport(
        name=name,
        status="failed" if verdict.unread else "errors" if has_errors else "healthy",
        message=verdict.unread or None,
        findings=[
            ReportedFinding.model_validate(
                {**vars(one), "cure": "withheld" if one.blocked_reason else "none"}
            )
            for one in verdict.findings
        ],
        not_checked=[ReportedNotChecked(**vars(one)) for one in verdict.not_checked],
        judged_by=verdict.judged_by,
    )
