"""The lines that end a run."""

from collections import Counter
from collections.abc import Sequence

from gpunode.report.model import Check, HostReport, Status
from gpunode.report.render.text import Line
from gpunode.report.states import rule_states, was_read
from gpunode.report.wording import counted
from gpunode.rules.cluster_rule import CLUSTER

STATUSES: dict[Status, str] = {
    "failed": "failed",
    "not-attempted": "not attempted",
    "errors": "with errors",
    "pending": "with changes pending",
    "changed": "changed",
    "healthy": "with no change needed",
    "saved": "saved",
    "skipped": "skipped",
}
UNREAD, PARTLY_READ = "could not be read", "could be read only in part"
ERRORS, LESSER = "with errors", "with only warnings or advice"
NO_FAULT, NO_GPU = "with no fault found", "without a GPU"
DIAGNOSES = (UNREAD, PARTLY_READ, ERRORS, LESSER, NO_FAULT, NO_GPU)


def of_run(reports: Sequence[HostReport]) -> Line:
    counts = Counter(report.status for report in reports)
    parts = [f"{counts[status]} {words}" for status, words in STATUSES.items() if counts[status]]
    colour = "red" if any(report.is_bad for report in reports) else "yellow" if counts["pending"] else "green"
    return f"{counted(len(reports), 'host')}: {', '.join(parts)}.", colour


def diagnosis_of(report: HostReport) -> str:
    if report.status == "failed":
        return PARTLY_READ if was_read(report) else UNREAD
    by_status = {"errors": ERRORS, "skipped": NO_GPU}
    return by_status.get(report.status, LESSER if report.findings else NO_FAULT)


def is_notable(check: Check) -> bool:
    """Return whether a diagnosis should show this check. A diagnosis never starts a container."""
    results = {check.result, *(item.result for item in check.items)}
    return check.where == "host" and not results <= {"passed", "not-supported"}


def of_diagnosis(reports: Sequence[HostReport]) -> list[Line]:
    """Return the lines that end a diagnosis. They are green only if everything was checked."""
    has_remarks = any(report.findings or report.not_checked for report in reports)
    has_doubts = has_remarks or any(is_notable(check) for report in reports for check in report.verification)
    has_errors = any(report.is_bad for report in reports)
    colour = "red" if has_errors else "yellow" if has_doubts else "green"
    lines: list[Line] = [(_of_host(reports[0]) if len(reports) == 1 else _of_fleet(reports), colour)]
    fixable = {finding.rule for report in reports for finding in report.findings if finding.fix == "planned"}
    if fixable:
        fixes = counted(len(fixable), "fault")
        lines.append((f"`gpunode plan` shows the exact changes that would fix {fixes}.", None))
    elif not has_errors and any(map(_has_working_gpus, reports)):
        lines.append(("No container was started; `gpunode verify` tries the GPUs in one.", None))
    return lines


def _has_working_gpus(report: HostReport) -> bool:
    return any(check.result == "passed" and check.gpus for check in report.verification)


def spread(names: Sequence[str], reports: Sequence[HostReport]) -> str:
    """Count the named hosts in words, such as "3 hosts" or "the cluster and 2 Nodes"."""
    if reports[0].name != CLUSTER:
        return counted(len(names), "host")
    nodes = len(names) - (CLUSTER in names)
    parts = ["the cluster" if CLUSTER in names else "", counted(nodes, "Node") if nodes else ""]
    return " and ".join(filter(None, parts))


def _of_fleet(reports: Sequence[HostReport], noun: str = "host") -> str:
    if reports[0].name == CLUSTER:
        whole, *nodes = reports
        return f"The cluster as a whole: {_of_host(whole)} {_of_fleet(nodes, 'Node')}"
    counts = Counter(map(diagnosis_of, reports))
    parts = [f"{counts[words]} {words}" for words in DIAGNOSES if counts[words]]
    partial = sum(bool(report.not_checked) for report in reports)
    gaps = f" Some rules were not checked on {counted(partial, noun)}." if partial else ""
    return f"{counted(len(reports), noun)}: {', '.join(parts)}.{gaps}"


def _of_host(report: HostReport) -> str:
    if not was_read(report):
        return "The host could not be read, so nothing was checked."
    if report.status == "skipped":
        return report.message or ""
    distinct = {(finding.severity, finding.rule) for finding in report.findings}
    rules: Counter[str] = Counter(severity for severity, _ in distinct)
    nouns = {"error": "error", "warning": "warning", "advice": "point"}
    found = [
        counted(rules[severity], noun) + (" of advice" if severity == "advice" else "")
        for severity, noun in nouns.items()
        if rules[severity]
    ]
    if report.status == "errors" and not rules["error"]:
        found.insert(0, "a failed check that no rule explains")
    clean = sum(state == "clean" for state in rule_states(report).values())
    unchecked = len({gap.rule for gap in report.not_checked})
    unread = "cluster could not be read" if report.name == CLUSTER else "host could be read only in part"
    return (
        (f"Found {', '.join(found)}." if found else "No fault found.")
        + (f" The {unread}." if report.status == "failed" else "")
        + f" {counted(clean, 'rule')} clean"
        + (f", {unchecked} not checked." if unchecked else ".")
    )
