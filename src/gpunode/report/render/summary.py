"""The verdict that opens a report, and the line for the checks that passed."""

from collections import Counter
from collections.abc import Sequence

from gpunode.model.mig.layout import in_words
from gpunode.model.platform import PLAIN, SUPPLIERS
from gpunode.report.model import Check, HostReport, ReportedPlatform, Status
from gpunode.report.render.text import IN_ORDER, Line
from gpunode.report.states import rule_states, was_read
from gpunode.report.wording import counted, some_of
from gpunode.rules.cluster_rule import CLUSTER, NO_HOST, READ_HOSTS

STATUSES: dict[Status, str] = {
    "healthy": "healthy",
    "changed": "changed",
    "saved": "saved",
    "listed": "listed",
    "skipped": "skipped",
    "pending": "to change",
    "errors": "with errors",
    "not-attempted": "not attempted",
    "failed": "failed",
}
MOST_DRIVERS = MOST_NAMES = 3
UNREAD, PARTLY_READ = "could not be read", "could be read only in part"
ERRORS, LESSER = "with errors", "with only warnings or advice"
NO_FAULT, NO_GPU = "with no fault found", "without a GPU"
API_ONLY = "checked only through the API"
DIAGNOSES = (UNREAD, PARTLY_READ, ERRORS, LESSER, API_ONLY, NO_FAULT, NO_GPU)


def status_of(report: HostReport) -> str:
    if report.is_provisional and not report.falls_short:
        return "to be planned again"
    has_work = report.changes or report.restarts or any(stage.steps for stage in report.stages)
    if report.keeps_drift and (report.status == "healthy" or (report.status == "pending" and not has_work)):
        return "with drift"
    if report.status == "healthy" and any(finding.severity == "warning" for finding in report.findings):
        return "with warnings"
    if report.status == "pending" and report.has_unfixable_errors:
        return "to change but left with errors"
    if report.status == "pending" and any(stage.status == "withheld" for stage in report.stages):
        return "waiting for permission"
    return STATUSES[report.status]


def of_run(reports: Sequence[HostReport]) -> Line:
    in_order = sorted(reports, key=lambda report: list(STATUSES).index(report.status))
    counts = Counter(map(status_of, in_order))
    is_pending = any(
        report.status == "pending" or report.is_provisional or report.keeps_drift for report in reports
    )
    colour = "red" if any(report.is_bad for report in reports) else "yellow" if is_pending else "green"
    parts = (f"{count} {words}" for words, count in counts.items())
    return f"{counted(len(reports), 'host')}: {', '.join(parts)}.", colour


def of_platforms(reports: Sequence[HostReport], with_usual: bool) -> list[Line]:
    """Return a line for each platform. The usual one is plain Linux with no supplier but the toolkit."""
    hosts: dict[str, list[str]] = {}
    for report in reports:
        platform = report.platform
        if platform and (with_usual or platform.name != PLAIN or set(platform.gpu_suppliers) - {"toolkit"}):
            hosts.setdefault(_described(platform), []).append(report.name)
    return [
        (f"Platform{f' of {some_of(names, MOST_NAMES)}' if len(reports) > 1 else ''}: {words}", None)
        for words, names in hosts.items()
    ]


def _described(platform: ReportedPlatform) -> str:
    place = f"is in {platform.driver_directory}" if platform.driver_directory else "has no library here"
    source = f"comes from {platform.driver_provider} and " if platform.driver_provider else ""
    suppliers = " and ".join(SUPPLIERS[supplier] for supplier in platform.gpu_suppliers)
    return (
        f"{platform.name}. The driver {source}{place}. Containers get GPUs from "
        f"{suppliers or 'nothing that gpunode knows'}."
    )


def of_checks(reports: Sequence[HostReport]) -> list[Line]:
    """Return the one line for the checks that passed, or none if none did."""
    passed = [
        (report.name, check)
        for report in reports
        for check in report.verification
        if check.result == "passed"
    ]
    on_hosts = [check for _, check in passed if check.where == "host"]
    failing = {
        report.name
        for report in reports
        for check in report.verification
        if check.result != "passed" and check.where == "container"
    }
    in_containers = {name for name, check in passed if check.where == "container"} - failing
    sentences = []
    by_cuda = [check for check in on_hosts if not check.gpus]
    if by_cuda:
        sentences.append(f"CUDA starts on {counted(len(by_cuda), 'host')} without NVML.")
    if on_hosts := [check for check in on_hosts if check.gpus]:
        gpus = sum(len(check.gpus) for check in on_hosts)
        drivers = some_of(sorted({check.driver_version or "unknown" for check in on_hosts}), MOST_DRIVERS)
        sentences.append(
            f"NVML answers for {counted(gpus, 'GPU')} on {counted(len(on_hosts), 'host')} (driver {drivers})."
        )
        split = (gpu for check in on_hosts for gpu in check.gpus)
        if layout := Counter(instance.profile for gpu in split for instance in gpu.mig_instances):
            sentences.append(f"Their MIG instances are {in_words(layout)}.")
    if own := in_containers & {report.name for report in reports if report.is_container}:
        sentences.append(
            f"CUDA starts in {'this container' if len(reports) == 1 else counted(len(own), 'container')}."
        )
    if in_containers := in_containers - own:
        sentences.append(f"Test containers got their GPUs on {counted(len(in_containers), 'host')}.")
    return [(f"Checks that passed: {' '.join(sentences)}", "green")] if sentences else []


def diagnosis_of(report: HostReport) -> str:
    if report.status == "failed":
        return PARTLY_READ if was_read(report) else UNREAD
    by_status = {"errors": ERRORS, "skipped": NO_GPU}
    return by_status.get(
        report.status, LESSER if report.findings else API_ONLY if _lacks_host(report) else NO_FAULT
    )


def _lacks_host(report: HostReport) -> bool:
    return any(gap.reason == NO_HOST for gap in report.not_checked)


def is_notable(check: Check) -> bool:
    """Return whether a diagnosis should show this check. A diagnosis never starts a container."""
    results = {check.result, *(item.result for item in check.items)}
    return check.where == "host" and not results.issubset(IN_ORDER)


def of_diagnosis(reports: Sequence[HostReport]) -> Line:
    """Return a diagnosis's verdict. It is green only if everything was checked."""
    has_remarks = any(report.findings or report.not_checked for report in reports)
    has_doubts = has_remarks or any(is_notable(check) for report in reports for check in report.verification)
    colour = "red" if any(report.is_bad for report in reports) else "yellow" if has_doubts else "green"
    return _of_host(reports[0]) if len(reports) == 1 else _of_fleet(reports), colour


def after_diagnosis(reports: Sequence[HostReport]) -> list[Line]:
    """Return the line that says which command goes further, if one does."""
    fixable = {finding.rule for report in reports for finding in report.findings if finding.fix == "planned"}
    if fixable:
        return [
            (f"`gpunode plan` shows the exact changes that would fix {counted(len(fixable), 'fault')}.", None)
        ]
    checks = (check for report in reports if not report.is_container for check in report.verification)
    has_gpus = any(check.result == "passed" for check in checks)
    if has_gpus and not any(report.is_bad for report in reports):
        return [("No container was started; `gpunode verify` tries the GPUs in one.", None)]
    return []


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
        unseen = sum(map(_lacks_host, nodes))
        said = f"The cluster as a whole: {_of_host(whole, bool(unseen))} {_of_fleet(nodes, 'Node')}"
        if unseen:
            said += (
                f" gpunode did not see the driver, toolkit or container engine of {counted(unseen, 'Node')}. "
                f"{READ_HOSTS}."
            )
        return said
    counts = Counter(map(diagnosis_of, reports))
    parts = [f"{counts[words]} {words}" for words in DIAGNOSES if counts[words]]
    partial = sum(bool(report.not_checked) for report in reports)
    gaps = f" Some rules were not checked on {counted(partial, noun)}." if partial else ""
    return f"{counted(len(reports), noun)}: {', '.join(parts)}.{gaps}"


def _of_host(report: HostReport, is_partly_seen: bool = False) -> str:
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
    is_partly_seen |= report.name == CLUSTER and bool(unchecked)
    nothing = "No fault found in this container." if report.is_container else "No fault found."
    nothing = "Checked only in part." if is_partly_seen else nothing
    return (
        (f"Found {', '.join(found)}." if found else nothing)
        + (f" The {unread}." if report.status == "failed" else "")
        + f" {counted(clean, 'rule')} clean"
        + (f", {unchecked} not checked." if unchecked else ".")
    )
