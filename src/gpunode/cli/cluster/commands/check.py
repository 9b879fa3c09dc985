"""`gpunode cluster check`."""

from typing import Any

import click

from gpunode.cli.cluster.options import ClusterContext, cluster_options
from gpunode.cli.cluster.tools import showing_tools
from gpunode.cli.output import Printer
from gpunode.cli.report_files import report_file_options
from gpunode.cli.sources import TakesSnapshots, snapshot_option, target_options
from gpunode.report.cluster import check as cluster_check
from gpunode.rules.cluster.diagnose import diagnose


@click.command(cls=TakesSnapshots)
@target_options
@snapshot_option
@cluster_options
@report_file_options
@click.option("-v", "--verbose", is_flag=True, help="Shorten no list of Nodes or rules.")
@click.pass_obj
def check(output: Printer, /, verbose: bool, **options: Any) -> None:
    """Name what keeps pods from their GPUs. Changes nothing.

    With a TARGET or --snapshot, it also holds the cluster against what the hosts really run.
    """
    cluster = ClusterContext.of(**options)
    with showing_tools(cluster, output, verbose):
        verdicts = diagnose(cluster.view)
    output.extra["gpu_nodes"] = [node.model_dump() for node in cluster_check.gpu_nodes(cluster.view)]
    output.add_diagnosis(cluster_check.reports(verdicts, cluster.unread), verbose)
