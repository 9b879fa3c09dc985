"""Makes a host's report from its plan."""

from collections.abc import Callable
from typing import Literal, get_args

from gpunode.model.edits import RELOAD
from gpunode.model.gpu.container_evidence import fail_as_before
from gpunode.model.gpu.container_health import names_with_problems
from gpunode.model.settings import Settings
from gpunode.plan.plan import Plan
from gpunode.report import changes, inside, kind_nodes, verification
from gpunode.report.model import (
    HostReport,
    Outcome,
    ReportedFinding,
    ReportedNotChecked,
    ReportedPlatform,
    Status,
)
from gpunode.report.wording import capitalised
from gpunode.rules import suppression
from gpunode.rules.containers import (
    container_without_gpu,
    gpu_lost_on_cgroup_update,
    images,
    running_container_without_gpu,
)
from gpunode.rules.registry import host_rules
from gpunode.rules.rule import Finding, Severity
from gpunode.rules.system import config_file_unreadable

NO_GPU = "This host has no NVIDIA GPU, so there is nothing to do."
NOT_CHANGED = "The host was not changed:"
NOTHING_TO_REVERT = "gpunode has made no change here that it could undo."


def failed(name: str, message: str) -> HostReport:
    return HostReport(name=name, status="failed", message=capitalised(message))


def not_applied(name: str, plan: Plan, message: str, outcome: Outcome) -> HostReport:
    if outcome == "unknown":
        message += "\nThe host finishes or undoes a started change by itself. Run again to see the result."
    update = {"status": "failed", "message": capitalised(message), "outcome": outcome}
    return planned(name, plan).model_copy(update={**update, "verification": [], "owed": []})


def not_changed(name: str, plan: Plan, reason: str) -> HostReport:
    return not_applied(name, plan, f"{NOT_CHANGED} {reason}", "refused")


def not_attempted(report: HostReport, reason: str) -> HostReport:
    update = {"status": "not-attempted", "message": f"{reason}.", "verification": [], "owed": []}
    return report.model_copy(update=update)


def reverted(name: str, plan: Plan, owes_reload: bool) -> HostReport:
    report = planned(name, plan)
    done = [change for change in report.changes if not (owes_reload and change.kind == "daemon-reload")]
    update = {"status": "changed", "applied": True, "changes": done, "owed": [RELOAD] if owes_reload else []}
    return report.model_copy(update=update)


def planned(name: str, plan: Plan) -> HostReport:
    if plan.host.snapshot.inside:
        return HostReport(name=name, status="skipped", message=inside.NO_CHANGE)
    return _with_kind_nodes(_planned, name, plan)


def only_shown(report: HostReport, settings: Settings) -> HostReport:
    """Return the report of a plan that is not applied. Drift makes it pending, though it fails no apply."""
    if report.status == "healthy" and any(settings.fixes(finding.rule) for finding in report.drifted):
        return report.model_copy(update={"status": "pending"})
    return report


def _with_kind_nodes(report_on: Callable[[str, Plan], HostReport], name: str, plan: Plan) -> HostReport:
    nodes = {key: report_on(key, node) for key, node in plan.kind_nodes.items()}
    return kind_nodes.merged(report_on(name, plan), nodes)


def _planned(name: str, plan: Plan) -> HostReport:
    has_work = plan.changes_host or plan.uncordons or plan.packages
    if plan.is_revert and not has_work:
        return HostReport(name=name, status="skipped", message=" ".join(plan.notices) or NOTHING_TO_REVERT)
    is_container = plan.host.snapshot.inside is not None
    is_relevant = plan.host.has_gpus or plan.host.builds_image or is_container
    if not (is_relevant or plan.findings or plan.is_revert):
        return HostReport(name=name, status="skipped", message=NO_GPU)
    unfixed = [finding for finding in plan.findings if not finding.edits]
    problem = _problem_status(unfixed)
    status: Status = "pending" if has_work and problem != "failed" else problem or "healthy"
    unread = plan.host.unread
    message = f"An engine was not checked, because {unread[0].clause}." if unread else None
    return HostReport(
        name=name,
        status=status,
        message=inside.message(plan.host) if is_container else message,
        is_container=is_container,
        platform=None if is_container else _platform(plan),
        findings=[_finding(finding, "planned") for finding in plan.findings],
        not_checked=_not_checked(plan),
        checked_by=_rules_checked(plan),
        versions=_versions(plan),
        changes=changes.changes(plan),
        restarts=changes.restarts(plan),
        disruptions=changes.disruptions(plan),
        notices=plan.notices,
        owed=_owed(plan),
        verification=[] if plan.is_revert else verification.checks(plan.host, containers_were_due=False),
    )


def diagnosed(name: str, plan: Plan) -> HostReport:
    """Return the report of `doctor`. Only errors count: a warning's fix is shown, but is not pending."""
    report = _with_kind_nodes(_diagnosed, name, plan)
    report.findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
    has_failed_check = any(check.result == "failed" for check in report.verification)
    is_unexplained = report.status == "healthy" and has_failed_check
    if is_unexplained and not suppression.serves_only_virtual_machines(plan.host):
        report.status = "errors"  # A failure counts even where no rule can name its cause.
    return report


def _diagnosed(name: str, plan: Plan) -> HostReport:
    report = _planned(name, plan)
    if report.status != "skipped":
        report.status = _problem_status(plan.findings) or "healthy"
    return report


def applied(name: str, plan: Plan, afterwards: Plan) -> HostReport:
    """Return the report of an apply. `afterwards`, a plan made after it, decides what counts as fixed."""
    reports = {
        key: _applied(key, plan.kind_nodes.get(key, Plan(node.host)), node)
        for key, node in afterwards.kind_nodes.items()
    }
    for key in plan.kind_nodes.keys() - reports.keys():
        if plan.kind_nodes[key].changes_host:
            reports[key] = failed(key, "The change was made, but the node could not be read afterwards.")
    return kind_nodes.merged(_applied(name, plan, afterwards), reports)


def _applied(name: str, plan: Plan, afterwards: Plan) -> HostReport:
    left = [_finding(finding, "planned") for finding in afterwards.findings]
    still_there = {(finding.rule, finding.evidence) for finding in left}
    tried = (finding for finding in plan.findings if finding.edits)
    gone = [finding for finding in tried if (finding.rule, finding.evidence) not in still_there]
    # A fault that its rule can no longer look for is not known to be fixed.
    blinded = {gap.rule for gap in afterwards.not_checked if gap not in plan.not_checked}
    fixed = [finding for finding in gone if finding.rule not in blinded]
    report = _planned(name, plan)
    status = _problem_status(afterwards.findings) or "changed"
    unchecked = [check.skipped for check in afterwards.host.snapshot.containers if check.skipped]
    if status == "changed" and unchecked:
        status, report.message = "failed", f"The change was made, but not verified: {'; '.join(unchecked)}."
    if _owed(afterwards):
        report.changes = [change for change in report.changes if change.kind != "daemon-reload"]
    return report.model_copy(
        update={
            "status": status,
            "applied": True,
            "was_foreseen": _was_foreseen(plan, afterwards),
            "findings": [_finding(finding, "applied") for finding in fixed] + left,
            "not_checked": _not_checked(afterwards),
            "checked_by": _rules_checked(afterwards),
            "versions": _versions(afterwards),
            "owed": _owed(afterwards),
            "verification": verification.checks(afterwards.host, containers_were_due=plan.changes_host),
        }
    )


def _was_foreseen(plan: Plan, afterwards: Plan) -> bool:
    """Return whether the host has errors, and only such as it had before and no fix was to remove."""
    errors = {finding.rule for finding in afterwards.findings if finding.severity == "error"}
    known = {finding.rule for finding in plan.findings if finding.severity == "error" and not finding.edits}
    driver = afterwards.host.driver
    if driver and fail_as_before(afterwards.host.snapshot.containers, driver):
        known.add(container_without_gpu.RULE.id)
    # No fix reaches a container that already runs. But one that was fine, and not in the plan, is our doing.
    of_running = {running_container_without_gpu.RULE.id, gpu_lost_on_cgroup_update.RULE.id}
    excused = names_with_problems(plan.host.snapshot).union(*(edit.workloads for edit in plan.disruptions))
    are_excused = names_with_problems(afterwards.host.snapshot) <= excused
    known = known | of_running if are_excused else known - of_running
    return bool(errors) and errors <= known


def verified(name: str, plan: Plan) -> HostReport:
    return _with_kind_nodes(_verified, name, plan)


def _verified(name: str, plan: Plan) -> HostReport:
    report = _planned(name, plan)
    if report.status == "skipped":
        return report
    checks = verification.checks(plan.host, containers_were_due=True)
    status = _problem_status(plan.findings)
    # Only a cluster can make a DRA claim, so a healthy Node on which no pod holds one has not failed.
    not_checked = (check.detail for check in checks if check.result == "not-checked")
    unchecked = [detail for detail in not_checked if detail != verification.BY_CLAIM]
    if not status and any(check.result == "failed" for check in checks):
        status = "errors"
    scope = report.message if report.is_container else None
    return HostReport(
        name=name,
        status=status or ("failed" if unchecked else "healthy"),
        message=f"Could not check: {'; '.join(unchecked)}." if unchecked and not status else scope,
        is_container=report.is_container,
        platform=report.platform,
        findings=report.findings,
        not_checked=report.not_checked,
        checked_by=report.checked_by,
        versions=report.versions,
        owed=[RELOAD] if plan.host.snapshot.owes_reload else [],
        verification=checks,
    )


def _problem_status(findings: list[Finding]) -> Status | None:
    if any(finding.rule == config_file_unreadable.RULE.id for finding in findings):
        return "failed"
    return "errors" if any(finding.severity == "error" for finding in findings) else None


def _finding(finding: Finding, fix: Literal["planned", "applied"]) -> ReportedFinding:
    return ReportedFinding(
        rule=finding.rule,
        severity=finding.severity,
        evidence=finding.evidence,
        remedy=finding.remedy,
        fix=fix if finding.edits else "withheld" if finding.blocked_reason else "none",
        blocked_reason=finding.blocked_reason,
        breaks=finding.breaks,
        avoid=finding.avoid,
        explains=list(finding.explains),
        drift=finding.drift,
    )


def _platform(plan: Plan) -> ReportedPlatform | None:
    if plan.is_revert or plan.host.driver is None or not plan.host.has_gpus:
        return None
    platform = plan.host.platform
    return ReportedPlatform(
        name=platform.name,
        is_known=platform.kind != "unknown",
        driver_provider=platform.provider,
        driver_directory=platform.directory,
        gpu_suppliers=list(platform.suppliers),
    )


def _not_checked(plan: Plan) -> list[ReportedNotChecked]:
    return [ReportedNotChecked(rule=gap.rule, reason=gap.reason) for gap in plan.not_checked]


def _rules_checked(plan: Plan) -> list[str]:
    rules = [] if plan.is_revert else host_rules().values()
    # With no test container there is nothing to call clean, and the verification says why.
    was_tried = any(not check.skipped for check in plan.host.snapshot.containers)
    idle = [] if was_tried else [container_without_gpu.RULE.id]
    idle += [] if images.described(plan.host) else images.IDS
    return [rule.id for rule in rules if suppression.applies(plan.host, rule) and rule.id not in idle]


def _versions(plan: Plan) -> list[tuple[str, str]]:
    driver = plan.host.driver
    found = [("driver", driver.module_version or driver.nvml.driver_version)] if driver else []
    found += [("toolkit", str(used.version or "")) for used in plan.host.toolkits]
    return [(part, version) for part, version in dict.fromkeys(found) if version]


def _owed(plan: Plan) -> list[str]:
    return [RELOAD] if plan.reload == "owed" or (not plan.reload and plan.host.snapshot.owes_reload) else []
