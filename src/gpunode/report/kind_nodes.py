"""Merges the reports of a host's kind nodes into its own. Their paths and units read `node:name`."""

from collections.abc import Mapping

from gpunode.report.model import HostReport, Status

WORST_FIRST: tuple[Status, ...] = ("failed", "pending", "errors", "changed", "healthy", "skipped")


def merged(host: HostReport, nodes: Mapping[str, HostReport]) -> HostReport:
    report = host.model_copy(deep=True) if nodes else host
    for name, node in nodes.items():
        if node.status != "skipped":
            _add(report, name, node)
    return report


def _add(report: HostReport, name: str, node: HostReport) -> None:
    where = f"In kind node {name}: "
    if report.status == "skipped":
        report.message = None
    foreseen = [part.was_foreseen for part in (report, node) if part.is_bad]
    report.was_foreseen = bool(foreseen) and all(foreseen)
    report.status = min(report.status, node.status, key=WORST_FIRST.index)
    report.message = "\n".join(filter(None, [report.message, node.message and where + node.message])) or None
    report.findings += [
        finding.model_copy(update={"evidence": where + finding.evidence}) for finding in node.findings
    ]
    report.not_checked += [
        gap.model_copy(update={"reason": f"in kind node {name}, {gap.reason}"}) for gap in node.not_checked
    ]
    report.checked_by = list(dict.fromkeys([*report.checked_by, *node.checked_by]))
    report.changes += [change.model_copy(update={"path": f"{name}:{change.path}"}) for change in node.changes]
    report.restarts += [
        restart.model_copy(update={"unit": f"{name}:{restart.unit}"}) for restart in node.restarts
    ]
    report.disruptions += [
        disruption.model_copy(
            update={"subject": f"{name}:{disruption.subject}", "cause": where + disruption.cause}
        )
        for disruption in node.disruptions
    ]
    report.notices = [*report.notices, *(where + notice for notice in node.notices)]
    report.verification += [
        check.model_copy(update={"detail": f"in kind node {name}, {check.detail}"})
        for check in node.verification
        if check.where == "container"
    ]
