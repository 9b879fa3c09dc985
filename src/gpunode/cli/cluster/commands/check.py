"""`gpunode cluster check`."""

from typing import Any

import click
from gevent import monkey

from gpunode.cli.cluster.options import ClusterContext, cluster_options
from gpunode.cli.options import verbose_option
from gpunode.cli.output import Printer
from gpunode.cli.report_files import report_file_options
from gpunode.cli.sources import TakesSnapshots, snapshot_option, target_options
from gpunode.cluster.workloads import pod_looks
from gpunode.kube.nodes import ClusterError
from gpunode.report.cluster import check as cluster_check
from gpunode.report.cluster import tools as cluster_tools
from gpunode.report.wording import counted
from gpunode.rules.cluster import another_cluster_checked, api_server_too_old, tools_reach_different_clusters
from gpunode.rules.cluster.diagnose import Verdict, diagnose, finding_of
from gpunode.rules.cluster.model.index import index_of
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import CLUSTER, Unchecked
from gpunode.rules.registry import cluster_rules
from gpunode.rules.rule import NotChecked

_OF_TOOLS = (tools_reach_different_clusters.RULE, api_server_too_old.RULE, another_cluster_checked.RULE)


@click.command(cls=TakesSnapshots)
@target_options
@snapshot_option
@cluster_options
@click.option(
    "--read-hosts", is_flag=True, help="Read the GPU Nodes' hosts too, through a privileged pod on each."
)
@click.option(
    "--max-execs",
    type=click.IntRange(0),
    default=pod_looks.MOST_CONTAINERS,
    show_default=True,
    metavar="N",
    help="Look into at most N GPU containers, on Nodes whose hosts are not read. 0 looks into none.",
)
@report_file_options
@verbose_option
@click.pass_obj
def check(output: Printer, /, read_hosts: bool, max_execs: int, **options: Any) -> None:
    """Find out why pods do not get their GPUs. Changes nothing.

    With a TARGET, --snapshot or --read-hosts, it also compares the cluster with what the hosts really
    run. Where it reads no host, it runs `nvidia-smi -L` in running GPU containers instead.
    """
    if read_hosts:
        options["nodes"] = _nodes_to_read(output, options)
    cluster = ClusterContext.of(**options)
    cluster.looks_at_tools = True
    cluster.view.tool_targets = cluster.find_tool_targets()
    found = cluster_tools.report(cluster.view.tool_targets, cluster.hosts_with_unseen_tools)
    output.extra |= found.model_dump()
    if not output.as_json:
        output.write(cluster_tools.lines(found, cluster.source is not None, output.style.verbose))
    try:
        cluster.view.looks = pod_looks.look_into_pods(cluster.api, index_of(cluster.view), max_execs)
        verdicts = diagnose(cluster.view)
    except ClusterError:
        verdict = _without_the_cluster(cluster.view)
        if verdict.findings:
            report, *unread = cluster_check.reports({CLUSTER: verdict}, cluster.unread)
            for part in (report.model_copy(update={"status": "failed"}), *unread):
                output.add(part, "diagnosis")
        raise
    output.extra["gpu_nodes"] = [node.model_dump() for node in cluster_check.gpu_nodes(cluster.view)]
    for report in cluster_check.reports(verdicts, cluster.unread):
        output.add(report, "diagnosis")


def _nodes_to_read(output: Printer, options: dict[str, Any]) -> tuple[str, ...]:
    """Return the GPU Nodes, or all Nodes if nothing in the cluster shows where the GPUs are."""
    if options["target"] or options["snapshot"]:
        raise click.UsageError("--read-hosts finds the hosts by itself, so it takes no TARGET or --snapshot")
    if any(pair.startswith("gpu_kube") for pair in options["data"]):
        raise click.UsageError("with --read-hosts, name the cluster with --kubeconfig and --context")
    monkey.patch_all()  # Before the first connection, since the hosts are read by greenlets.
    index = index_of(
        ClusterContext(options["kubeconfig"], options["context"], None, looks_at_tools=True).view
    )
    if names := tuple(index.gpu_nodes or index.nodes):
        which = counted(len(names), "GPU Node" if index.gpu_nodes else "Node")
        output.progress(f"Reading the hosts of {which}, through a privileged pod on each.")
    return names


def _without_the_cluster(view: ClusterView) -> Verdict:
    """Run only the rules about the tools, which may say why the cluster cannot be read."""
    verdict = Verdict(checked_by=list(cluster_rules()))
    for rule in cluster_rules().values():
        unread = [Unchecked("the cluster could not be read")]
        for outcome in rule.check(view) if rule in _OF_TOOLS else unread:
            if isinstance(outcome, Unchecked):
                verdict.not_checked.append(NotChecked(rule.id, outcome.reason))
            else:
                verdict.findings.append(finding_of(rule, outcome))
    return verdict
