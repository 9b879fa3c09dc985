"""The part of `cluster check` that shows which cluster each tool points at."""

import contextlib
from collections.abc import Iterator

from gpunode.cli.cluster.options import ClusterContext
from gpunode.cli.output import Printer
from gpunode.kube.nodes import ClusterError
from gpunode.report.cluster import check as cluster_check
from gpunode.report.cluster import tools as cluster_tools
from gpunode.rules.cluster import another_cluster_checked, api_server_too_old, tools_reach_different_clusters
from gpunode.rules.cluster.diagnose import Verdict, finding_of
from gpunode.rules.cluster.model.tool_targets import tool_targets_of
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import CLUSTER, Unchecked
from gpunode.rules.registry import cluster_rules
from gpunode.rules.rule import NotChecked

_RULES = (tools_reach_different_clusters.RULE, api_server_too_old.RULE, another_cluster_checked.RULE)


@contextlib.contextmanager
def showing_tools(cluster: ClusterContext, output: Printer, verbose: bool) -> Iterator[None]:
    """Print the table of tools. If the block cannot read the cluster, run their rules: they may say why."""
    cluster.looks_at_tools = True
    found = cluster_tools.report(tool_targets_of(cluster.view), cluster.hosts_with_unseen_tools)
    output.extra |= found.model_dump()
    if not output.as_json:
        output.write(cluster_tools.lines(found, cluster.source is not None, verbose))
    try:
        yield
    except ClusterError:
        verdict = _without_the_cluster(cluster.view)
        if verdict.findings:
            report, *unread = cluster_check.reports({CLUSTER: verdict}, cluster.unread)
            output.add_diagnosis([report.model_copy(update={"status": "failed"}), *unread], verbose)
        raise


def _without_the_cluster(view: ClusterView) -> Verdict:
    verdict = Verdict(checked_by=list(cluster_rules()))
    for rule in cluster_rules().values():
        for outcome in rule.check(view) if rule in _RULES else [Unchecked("the cluster could not be read")]:
            if isinstance(outcome, Unchecked):
                verdict.not_checked.append(NotChecked(rule.id, outcome.reason))
            else:
                verdict.findings.append(finding_of(rule, outcome))
    return verdict
