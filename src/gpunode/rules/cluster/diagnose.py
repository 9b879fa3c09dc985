"""Runs every rule on a cluster, and puts causes before symptoms."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import get_args

from gpunode.rules.cluster.model.index import OBSTACLES, index_of, reason_of
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import CLUSTER, ClusterFault, ClusterRule, Unchecked
from gpunode.rules.registry import cluster_rules
from gpunode.rules.rule import Finding, NotChecked, Severity
from gpunode.rules.system import config_file_unreadable

Found = tuple[ClusterRule, ClusterFault]


@dataclass
class Verdict:
    judged_by: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # Worst first.
    not_checked: list[NotChecked] = field(default_factory=list)
    unread: str = ""  # What could not be read on its host.


def diagnose(view: ClusterView) -> dict[str, Verdict]:
    """By Node, and under `CLUSTER`. Raises if the Nodes or the pods cannot be listed."""
    gpu_nodes = list(index_of(view).gpu_nodes)
    verdicts: dict[str, Verdict] = defaultdict(Verdict, {name: Verdict() for name in [CLUSTER, *gpu_nodes]})
    found: list[Found] = []
    for rule in cluster_rules().values():
        subjects, gaps = gpu_nodes if rule.of_nodes else [CLUSTER], []
        try:
            for outcome in rule.check(view):
                if isinstance(outcome, Unchecked):
                    gaps.append(outcome)
                else:
                    found.append((rule, outcome))
        except OBSTACLES as obstacle:
            gaps += [Unchecked(reason_of(obstacle), name) for name in subjects]
        for name in subjects:
            verdicts[name].judged_by.append(rule.id)
        for gap in dict.fromkeys(gaps):
            verdicts[gap.node or CLUSTER].not_checked.append(NotChecked(rule.id, gap.reason))
    for name, finding in _without_symptoms(found):
        verdicts[name].findings.append(finding)
    for name, host in view.joined.by_node.items():
        if unread := [one.evidence for one in host.findings if one.rule == config_file_unreadable.RULE.id]:
            verdicts[name].unread = " ".join(unread)
    for verdict in verdicts.values():
        verdict.findings.sort(key=lambda one: (get_args(Severity).index(one.severity), -len(one.explains)))
    return dict(verdicts)


def _without_symptoms(found: list[Found]) -> list[tuple[str, Finding]]:
    resting: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, (rule, fault) in enumerate(found):
        for subject in (fault.node,) if fault.depends_on is None else fault.depends_on:
            resting[rule.id, subject].append(place)

    def symptoms(place: int) -> list[int]:
        """Also the symptoms of its symptoms."""
        rule, fault = found[place]
        if (fault.severity or rule.severity) != "error":
            return []
        spoiled = (fault.node,) if fault.affects is None else fault.affects
        direct = {one for name in rule.explains for subject in spoiled for one in resting[name, subject]}
        return [*direct, *(further for one in direct for further in symptoms(one))]

    explained = [symptoms(place) for place in range(len(found))]
    hidden = set().union(*explained)
    return [
        (fault.node or CLUSTER, _finding(rule, fault, {found[one][0].id for one in explained[place]}))
        for place, (rule, fault) in enumerate(found)
        if place not in hidden
    ]


def _finding(rule: ClusterRule, fault: ClusterFault, explains: set[str]) -> Finding:
    return Finding(
        rule.id,
        fault.severity or rule.severity,
        fault.evidence,
        fault.remedy,
        blocked_reason=f"It fixes this with {fault.setting}." if fault.setting else None,
        breaks=fault.breaks or rule.breaks_at(fault.severity),
        avoid=rule.avoid,
        explains=tuple(sorted(explains)),
    )
