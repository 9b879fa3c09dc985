"""Runs every rule on a node."""

import dataclasses
import importlib
import pkgutil
from functools import cache
from typing import get_args

from gpunode.edits import NoCureError
from gpunode.errors import FileError
from gpunode.rules import deference, faults
from gpunode.rules.faults import apply_interrupted, config_file_invalid, config_file_unreadable
from gpunode.rules.rule import Fault, Finding, Rule, Severity
from gpunode.runtimes import consent
from gpunode.runtimes.node import Node
from gpunode.snapshot.reads import NotLookedAtError


@cache
def all_rules() -> dict[str, Rule]:
    names = sorted(module.name for module in pkgutil.iter_modules(faults.__path__))
    rules: list[Rule] = [importlib.import_module(f"{faults.__name__}.{name}").RULE for name in names]
    return {rule.id: rule for rule in rules}


def diagnose(node: Node) -> list[Finding]:
    """Worst first."""
    findings = []
    # These two go last, to report the bad files that the others run into.
    about_files = [config_file_invalid.RULE, config_file_unreadable.RULE]
    for rule in sorted(all_rules().values(), key=lambda rule: rule in about_files):
        if rule.needs_gpu and not node.has_gpus:
            continue
        try:
            for fault in rule.check(node):
                findings.append(_finding(node, rule, fault))
        except FileError as problem:
            node.file_problems.append(problem)
    findings = behind_interrupted_run(node, deference.behind_operator(node, findings))
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def behind_interrupted_run(node: Node, findings: list[Finding]) -> list[Finding]:
    """Nothing is built on top of half a change."""
    if not node.snapshot.journal.unfinished or node.snapshot.journal.at_work:
        return findings
    if any(finding.rule == apply_interrupted.RULE.id and finding.edits for finding in findings):
        return findings
    reason = f"The interrupted run must first be finished or reverted; see {apply_interrupted.RULE.id}."
    return [dataclasses.replace(one, edits=(), withheld=reason) if one.edits else one for one in findings]


def _finding(node: Node, rule: Rule, fault: Fault) -> Finding:
    seen = (rule.id, fault.severity or rule.severity, fault.evidence, fault.remedy)
    if fault.cure is None:
        return Finding(*seen)
    if not node.settings.cures(rule.id):
        change = "take it out of gpu_skip" if rule.id in node.settings.skip else "add it to gpu_only"
        return Finding(*seen, withheld=f"To cure {rule.id}, {change}.")
    try:
        edits = tuple(fault.cure())
        if not fault.repoints:
            deference.refuse_generated_files(node, edits)
    except NoCureError as reason:
        return Finding(*seen, withheld=str(reason))
    except NotLookedAtError as gap:
        if not node.is_from_older_release:
            raise
        lack = f"An older gpunode saved this snapshot, without {gap.wanted[1]}."
        return Finding(*seen, withheld=f"{lack} Take a new one.")
    refusal = consent.refusal(node.snapshot, node.settings, edits)
    if fault.on_request and rule.id not in node.settings.fix:
        refusal = f"This is cured only on request: set gpu_fix={rule.id}. {refusal or ''}".strip()
    if refusal:
        return Finding(*seen, withheld=refusal)
    return Finding(*seen, edits=edits)
