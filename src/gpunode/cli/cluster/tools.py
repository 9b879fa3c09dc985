"""The part of `cluster check` that is about which cluster each tool reaches."""

import contextlib
from collections.abc import Iterator

from gpunode.cli.cluster.options import ClusterContext
from gpunode.cli.output import Printer
from gpunode.kube.nodes import ClusterError
from gpunode.report.cluster import check as cluster_check
from gpunode.report.cluster import tools as cluster_tools
from gpunode.rules.cluster import another_cluster_checked, api_server_too_old, tools_reach_different_clusters
from gpunode.rules.cluster.diagnose import Verdict
from gpunode.rules.cluster.model.tool_targets import tool_targets_of
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import CLUSTER, Unchecked
from gpunode.rules.registry import cluster_rules
from gpunode.rules.rule import Finding, NotChecked

_RULES = [one.RULE for one in (tools_reach_different_clusters, api_server_too_old, another_cluster_checked)]


@contextlib.contextmanager
def showing_tools(reach: ClusterContext, output: Printer, verbose: bool) -> Iterator[None]:
    """Where the cluster cannot be read, the rules about the tools are still run: they may say why."""
    reach.looks_at_tools = True
    found = cluster_tools.report(tool_targets_of(reach.view), reach.hosts_with_unseen_tools)
    output.extra |= found.model_dump()
    if not output.as_json:
        output.write(cluster_tools.lines(found, reach.source is not None, verbose))
    try:
        yield
    except ClusterError:
        verdict = _without_the_cluster(reach.view)
        if verdict.findings:
            report, *unread = cluster_check.reports({CLUSTER: verdict}, reach.unread)
            output.add_diagnosis([report.model_copy(update={"status": "failed"}), *unread], verbose)
        raise


def _without_the_cluster(view: ClusterView) -> Verdict:
    verdict = Verdict(judged_by=list(cluster_rules()))
    for rule in cluster_rules().values():
        for one in rule.check(view) if rule in _RULES else [Unchecked("the cluster could not be read")]:
            if isinstance(one, Unchecked):
                verdict.not_checked.append(NotChecked(rule.id, one.reason))
            else:
                words = (one.severity or rule.severity, one.evidence, one.remedy)
                breaks = one.breaks or rule.breaks_at(one.severity)
                verdict.findings.append(Finding(rule.id, *words, breaks=breaks, avoid=rule.avoid))
    return verdict
