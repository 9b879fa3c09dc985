"""`gpunode cluster values`."""

from typing import Any

import click

from gpunode.cli.cluster.options import ClusterContext, time_slicing_option
from gpunode.cli.output import Printer
from gpunode.cli.sources import Source, TakesSnapshots, snapshot_option, target_options
from gpunode.cluster.setup import fleet, yaml_text
from gpunode.cluster.setup.charts import CHARTS, Sharing
from gpunode.errors import GpunodeError
from gpunode.report import build
from gpunode.report.cluster import setup as cluster_setup
from gpunode.report.model import HostReport, exit_code
from gpunode.report.render import terminal


@click.command(cls=TakesSnapshots)
@target_options
@snapshot_option
@click.option("--chart", type=click.Choice(list(CHARTS)), default="gpu-operator", show_default=True)
@time_slicing_option
@click.pass_obj
def values(output: Printer, /, chart: str, time_slicing: int | None, **source: Any) -> None:
    """Print the Helm values that suit these hosts. Needs no cluster.

    Only the YAML goes to stdout. If the hosts need different values, it prints none and exits with 2.
    """
    output.extra |= {"chart": chart, "values": None, "groups": [], "differences": {}}
    cluster = ClusterContext(None, None, Source(**source))
    numbers = fleet.ask(cluster.hosts, lambda needs: needs.host.settings.time_slicing).answers
    sharing = Sharing.of(time_slicing, list(numbers.values()), is_whole=not source["limit"])
    asked = fleet.ask(cluster.hosts, lambda needs: CHARTS[chart](needs, sharing))
    answers = {name: answer.values for name, answer in asked.answers.items()}
    groups, differences = fleet.groups(answers), fleet.differences(answers)
    output.extra["groups"] = [
        cluster_setup.ValuesGroup(hosts=hosts, values=theirs).model_dump() for hosts, theirs in groups
    ]
    output.extra["differences"] = differences

    failed = [build.failed(name, why) for name, why in {**cluster.unread, **asked.unknown}.items()]
    reports = [
        HostReport(name=name, status="errors" if differences else "healthy", notices=answer.notices)
        for name, answer in asked.answers.items()
    ]
    reports += [
        HostReport(name=name, status="skipped", message="The host has no GPU.") for name in asked.without_gpu
    ]
    reports += failed
    # In text, one report stands for the exit code: several would bring a summary to stdout.
    worst = sorted(reports, key=lambda report: -exit_code([report]))[:1]
    output.reports = {report.name: report for report in (reports if output.as_json else worst)}
    terminal.write(cluster_setup.host_lines(reports), to_stderr=True)

    if differences:
        head = (
            "These hosts need different values, so none are printed. "
            "Use --limit to choose hosts that need the same values."
        )
        terminal.write([(head, "red"), *cluster_setup.difference_lines(differences)], to_stderr=True)
    if failed:
        raise GpunodeError("no values are printed, because they might not suit the hosts that failed")
    if not groups:
        raise GpunodeError("no values are printed, because no host has a GPU")
    if not differences:
        output.extra["values"] = groups[0][1]
        if not output.as_json:
            click.echo(yaml_text.dump(groups[0][1]), nl=False)
