"""The run of every cluster rule, with symptoms folded into their causes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from gpunode.rules.cluster.model.index import CHECK_ERRORS, index_of, reason_of
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import CLUSTER, ClusterFault, ClusterRule, NodeRule, Unchecked
from gpunode.rules.registry import cluster_rules
from gpunode.rules.rule import Finding, NotChecked, Severity
from gpunode.rules.system import config_file_unreadable

Found = tuple[ClusterRule, ClusterFault]


@dataclass
class Verdict:
    checked_by: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # Worst first.
    not_checked: list[NotChecked] = field(default_factory=list)
    unread: str = ""  # What could not be read on its host.


def diagnose(view: ClusterView) -> dict[str, Verdict]:
    """Return a verdict for each Node and for `CLUSTER`. Raise if the Nodes or pods cannot be listed."""
    gpu_nodes = list(index_of(view).gpu_nodes)
    verdicts: dict[str, Verdict] = defaultdict(Verdict, {name: Verdict() for name in [CLUSTER, *gpu_nodes]})
    found: list[Found] = []
    for rule in cluster_rules().values():
        subjects, gaps = gpu_nodes if isinstance(rule, NodeRule) else [CLUSTER], []
        try:
            for outcome in rule.check(view):
                if isinstance(outcome, Unchecked):
                    gaps.append(outcome)
                else:
                    found.append((rule, outcome))
        except CHECK_ERRORS as error:
            gaps += [Unchecked(reason_of(error), name) for name in subjects]
        for name in subjects:
            verdicts[name].checked_by.append(rule.id)
        for gap in dict.fromkeys(gaps):
            verdicts[gap.node or CLUSTER].not_checked.append(NotChecked(rule.id, gap.reason))
    for name, finding in _without_symptoms(found):
        verdicts[name].findings.append(finding)
    for name, host in view.joined.by_node.items():
        if unread := [finding for finding in host.findings if finding.rule == config_file_unreadable.RULE.id]:
            verdicts[name].unread = " ".join(finding.evidence for finding in unread)
    rank = get_args(Severity).index
    for verdict in verdicts.values():
        verdict.findings.sort(key=lambda finding: (rank(finding.severity), -len(finding.explains)))
    return dict(verdicts)


def _without_symptoms(found: list[Found]) -> list[tuple[str, Finding]]:
    dependents: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, (rule, fault) in enumerate(found):
        for subject in (fault.node,) if fault.depends_on is None else fault.depends_on:
            dependents[rule.id, subject].append(place)

    def symptoms(place: int) -> list[int]:
        """Return the positions of the faults that this fault explains, directly or through others."""
        rule, fault = found[place]
        if (fault.severity or rule.severity) != "error":
            return []
        affected = (fault.node,) if fault.affects is None else fault.affects
        direct = {at for name in rule.explains for subject in affected for at in dependents[name, subject]}
        return [*direct, *(further for symptom in direct for further in symptoms(symptom))]

    explained = [symptoms(place) for place in range(len(found))]
    hidden = set().union(*explained)
    rule_ids = [rule.id for rule, _ in found]
    return [
        (fault.node or CLUSTER, finding_of(rule, fault, {rule_ids[at] for at in explained[place]}))
        for place, (rule, fault) in enumerate(found)
        if place not in hidden
    ]


def finding_of(rule: ClusterRule, fault: ClusterFault, explains: Iterable[str] = ()) -> Finding:
    return Finding(
        rule.id,
        fault.severity or rule.severity,
        fault.evidence,
        fault.remedy,
        blocked_reason=fault.setting_fix.next_step if fault.setting_fix else None,
        breaks=fault.breaks or rule.breaks_at(fault.severity),
        avoid=rule.avoid,
        explains=tuple(sorted(explains)),
    )
