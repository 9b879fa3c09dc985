"""Runs every host rule on a host."""

import dataclasses
from collections.abc import Collection
from typing import get_args

from gpunode.errors import FileError, LimitError
from gpunode.model import permissions
from gpunode.model.edits import Edit, NoSafeFixError
from gpunode.model.host_state import HostState
from gpunode.model.own_config import difference
from gpunode.model.snapshot.reads import NotCollectedError
from gpunode.rules import suppression
from gpunode.rules.owners import Owners
from gpunode.rules.registry import host_rules
from gpunode.rules.rule import EVERY_PART, Fault, Finding, Need, NotChecked, NotCheckedError, Rule, Severity
from gpunode.rules.system import apply_interrupted, config_file_invalid, config_file_unreadable
from gpunode.rules.toolkit.upgrade import PackageFix

# These two go last, to report the bad files that the others run into.
_ABOUT_FILES = (config_file_invalid.RULE, config_file_unreadable.RULE)


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]  # Worst first.
    not_checked: list[NotChecked]


def diagnose(host: HostState, scope: Collection[str] | None = None, in_kind_node: bool = False) -> Diagnosis:
    """Run the rules that apply to a host. Rules outside `scope` are neither reported nor taken as causes."""
    findings, not_checked = [], []
    for rule in sorted(host_rules().values(), key=lambda rule: rule in _ABOUT_FILES):
        if not suppression.applies(host, rule) or (in_kind_node and not rule.in_kind_nodes):
            continue
        found, reason = _run(host, rule, in_kind_node)
        findings += found
        if reason and (scope is None or rule.id in scope):
            not_checked.append(NotChecked(rule.id, reason))
    owners = Owners(host, lambda alone, rule: _run(alone, host_rules()[rule], in_kind_node)[0])
    findings = suppression.suppress_during_operator_setup(host, findings, owners)
    findings = block_if_interrupted(host, findings)
    findings = [finding for finding in findings if scope is None or finding.rule in scope]
    findings = suppression.without_symptoms(findings, host_rules(), owners)
    findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
    return Diagnosis(findings, not_checked)


def _run(host: HostState, rule: Rule, in_kind_node: bool) -> tuple[list[Finding], str | None]:
    """Return a rule's findings, and the reason why it could not finish, if there is one."""
    findings: list[Finding] = []
    is_general = rule in _ABOUT_FILES or rule.parts == EVERY_PART
    is_about_engines = not is_general and not {"runtime", "toolkit"}.isdisjoint(rule.parts)
    unread = host.unread[0].clause if host.unread and is_about_engines else None
    if unread and not host.engines:
        return findings, unread  # Not even the toolkit in use is known.
    if host.platform.kind not in rule.platforms and rule.id not in host.settings.fix:
        return findings, "gpunode does not know this platform"
    try:
        _require(host, rule.needs)
        for fault in rule.check(host):
            if in_kind_node and isinstance(fault.fix, PackageFix):  # No package manager is run there.
                fault = dataclasses.replace(fault, fix=None, remedy=fault.fix.by_hand)
            findings.append(_finding(host, rule, fault))
    except NotCheckedError as reason:
        return findings, str(reason)
    except FileError as problem:
        host.file_problems.append(problem)
        if isinstance(problem, LimitError):
            return findings, problem.clause
        return findings, "a file that the check reads is invalid or unreadable"
    except NotCollectedError as gap:
        if not host.snapshot.is_saved:
            raise
        return findings, f"the saved snapshot does not cover {gap.wanted[1]}"
    return findings, unread


def _require(host: HostState, need: Need) -> None:
    if need == "files":
        return
    if host.driver is None:
        raise NotCheckedError("a tree of files is not a running host")
    if need != "host" and not host.driver.loaded:
        raise NotCheckedError(f"the {host.driver.kernel_driver} kernel module is not loaded")
    # A Jetson's CUDA is tried without NVML.
    if need == "nvml" and not (host.driver.nvml.answered or host.driver.nvml.cuda_alone):
        on_jetson = host.driver.nvml.skipped if host.platform.kind == "jetson" else None
        raise NotCheckedError(on_jetson or "NVML does not answer")


def block_if_interrupted(host: HostState, findings: list[Finding]) -> list[Finding]:
    """Block all fixes while an interrupted run stays unfinished, so that none builds on half a change."""
    if not host.snapshot.journal.unfinished or host.snapshot.journal.at_work:
        return findings
    if any(finding.rule == apply_interrupted.RULE.id and finding.edits for finding in findings):
        return findings
    reason = (
        "gpunode makes no other change until the interrupted run is finished or reverted. Follow the step "
        f"under {apply_interrupted.RULE.id} first."
    )
    return [suppression.block_fix(finding, reason) for finding in findings]


def _finding(host: HostState, rule: Rule, fault: Fault) -> Finding:
    finding = Finding(
        rule.id,
        fault.severity or rule.severity,
        fault.evidence,
        fault.remedy,
        breaks=fault.breaks or rule.breaks_at(fault.severity),
        avoid=rule.avoid,
        symptom_of=fault.symptom_of,
        drift=fault.drift,
    )
    try:
        return dataclasses.replace(finding, edits=_permitted_fix(host, rule, fault))
    except NoSafeFixError as reason:
        return dataclasses.replace(finding, blocked_reason=str(reason))
    except NotCollectedError as gap:
        if not host.snapshot.is_saved:
            raise
        lack = f"The saved snapshot does not cover {gap.wanted[1]}."
        return dataclasses.replace(
            finding, blocked_reason=f"{lack} Take a new snapshot with the same settings."
        )


def _permitted_fix(host: HostState, rule: Rule, fault: Fault) -> tuple[Edit, ...]:
    if fault.fix is None:
        return ()
    if not host.settings.fixes(rule.id):
        cause, step = "gpu_only does not list", f"add {rule.id} to gpu_only"
        if rule.id in host.settings.skip:
            cause, step = "gpu_skip lists", f"remove {rule.id} from gpu_skip"
        raise NoSafeFixError(
            f"{fault.remedy} gpunode does not make this change, because {cause} the rule. "
            f"To allow the change, {step}."
        )
    suppression.refuse_on_unknown_platform(host, rule)
    edits = tuple(fault.fix())
    difference.refuse_overriding(host.settings, edits)
    if not fault.repoints:
        suppression.refuse_generated_files(host, edits)
    unrequested = rule.id if fault.on_request and rule.id not in host.settings.fix else None
    if refusal := permissions.fix_refusal(host.snapshot, host.settings, edits, unrequested):
        raise NoSafeFixError(f"{fault.remedy} {refusal}")
    return edits
