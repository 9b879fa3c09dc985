"""`gpunode cluster apply`."""

import re
from typing import Any

import click

from gpunode.cli.cluster.options import ClusterContext, cluster_options, time_slicing_option
from gpunode.cli.confirmation import confirm
from gpunode.cli.options import dry_option, yes_option
from gpunode.cli.output import Printer
from gpunode.cli.sources import target_options
from gpunode.cluster.setup import yaml_text
from gpunode.cluster.setup.planner import Planner, PluginOptions
from gpunode.errors import GpunodeError
from gpunode.report import build
from gpunode.report.cluster import setup as cluster_setup
from gpunode.report.render import terminal
from gpunode.report.wording import counted
from gpunode.rules.cluster.model.view import ClusterView

_PINNED = re.compile(r"[A-Za-z0-9][\w.:/-]*(?::\w[\w.-]*|@sha256:[0-9a-f]{64})", re.ASCII)


def _pinned(context: click.Context, option: click.Parameter, image: str | None) -> str | None:
    """Reject an image with no digest or fixed tag. The API server would accept any text."""
    if image is not None and (not _PINNED.fullmatch(image) or image.endswith(":latest") or "//" in image):
        raise click.BadParameter("the image must have a digest, or a tag other than latest")
    return image


def _print(output: Printer, planner: Planner) -> None:
    """Print all the manifests or none, since a prune would delete those that are missing."""
    setup = planner.plan()
    report = output.reports["cluster"] = cluster_setup.of_printing(setup, planner.index.policy is not None)
    output.extra["differences"] = setup.differences
    terminal.write(cluster_setup.printing_lines(setup, report, planner.api.context), to_stderr=True)
    if report.status == "healthy":
        output.extra["manifests"] = setup.manifests
        if not output.as_json:
            click.echo(yaml_text.dump_all(setup.manifests), nl=False)


@click.command()
@target_options
@cluster_options
@click.option("--device-plugin", is_flag=True, help="Also deploy NVIDIA's device plugin.")
@time_slicing_option
@click.option(
    "--image",
    callback=_pinned,
    metavar="IMAGE:TAG",
    help="Use this image for the device plugin, for example from a mirror.",
)
@click.option(
    "--print", "to_print", is_flag=True, help="Print the manifests as YAML instead, and change nothing."
)
@dry_option
@yes_option
@click.pass_obj
def apply(
    output: Printer,
    /,
    device_plugin: bool,
    time_slicing: int | None,
    image: str | None,
    to_print: bool,
    dry: bool,
    yes: bool,
    **options: Any,
) -> None:
    """Set up RuntimeClasses, Node labels and, on request, the device plugin.

    It shows the diff first, and does not change objects that others own. --time-slicing and --image
    imply --device-plugin. Each keeps its value from an earlier run until you pass it again.
    gpu_time_slicing gives a host's Node a number of its own.
    """
    output.extra |= {"objects": [], "differences": {}} | ({"manifests": None} if to_print else {})
    if options["data"] and not options["target"]:
        raise click.UsageError("--data needs a TARGET")
    cluster, requested = ClusterContext.of(**options), PluginOptions(device_plugin, time_slicing, image)
    unread = [build.failed(name, why) for name, why in cluster.unread.items()]
    if unread and to_print and not output.as_json:  # The report of a host would go to stdout.
        terminal.write(cluster_setup.host_lines(unread), to_stderr=True)
    else:
        for failed in unread:
            output.add(failed, "check")
    if unread:
        outcome = "printed" if to_print else "changed"
        raise GpunodeError(f"nothing was {outcome}, because some hosts could not be read")
    if to_print:
        _print(output, Planner(cluster.api, cluster.view, requested, to_print=True))
        return
    setup = Planner(cluster.api, cluster.view, requested).plan()
    output.write(cluster_setup.plan_lines(setup))

    has_failed = True
    try:
        question = (
            f"Apply {counted(len(setup.writes), 'change')} to the cluster at {cluster.api.context.address}?"
        )
        if setup.writes and not dry and (yes or confirm(question)):
            fresh = Planner(cluster.api, ClusterView(cluster.api, cluster.hosts), requested).plan()
            setup.require_unchanged(fresh)
            setup.write(cluster.api)
        has_failed = False
    finally:
        report = output.reports["cluster"] = cluster_setup.of_cluster(setup, has_failed)
        output.extra["objects"] = [obj.model_dump() for obj in cluster_setup.objects(setup)]
        output.extra["differences"] = setup.differences
        if setup.results or has_failed:
            output.write(cluster_setup.result_lines(setup))
        output.write([cluster_setup.verdict(report)])
