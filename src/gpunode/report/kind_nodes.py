"""Folds the reports of a host's kind nodes into its own. Their paths and units read `node:name`."""

from collections.abc import Mapping

from gpunode.report.model import HostReport, Status

WORST_FIRST: tuple[Status, ...] = ("failed", "pending", "errors", "changed", "healthy", "skipped")


def folded(host: HostReport, guests: Mapping[str, HostReport]) -> HostReport:
    report = host.model_copy(deep=True) if guests else host
    for name, guest in guests.items():
        if guest.status != "skipped":
            _add(report, name, guest)
    return report


def _add(report: HostReport, name: str, guest: HostReport) -> None:
    where = f"In kind node {name}: "
    if report.status == "skipped":
        report.message = None
    foreseen = [one.was_foreseen for one in (report, guest) if one.is_bad]
    report.was_foreseen = bool(foreseen) and all(foreseen)
    report.status = min(report.status, guest.status, key=WORST_FIRST.index)
    report.message = (
        "\n".join(filter(None, [report.message, guest.message and where + guest.message])) or None
    )
    report.findings += [one.model_copy(update={"evidence": where + one.evidence}) for one in guest.findings]
    report.not_checked += [
        one.model_copy(update={"reason": f"in kind node {name}, {one.reason}"}) for one in guest.not_checked
    ]
    report.judged_by = list(dict.fromkeys([*report.judged_by, *guest.judged_by]))
    report.changes += [one.model_copy(update={"path": f"{name}:{one.path}"}) for one in guest.changes]
    report.restarts += [one.model_copy(update={"unit": f"{name}:{one.unit}"}) for one in guest.restarts]
    report.disruptions += [
        one.model_copy(update={"subject": f"{name}:{one.subject}", "cause": where + one.cause})
        for one in guest.disruptions
    ]
    report.notices = [*report.notices, *(where + notice for notice in guest.notices)]
    report.verification += [
        one.model_copy(update={"detail": f"in kind node {name}, {one.detail}"})
        for one in guest.verification
        if one.where == "container"
    ]
