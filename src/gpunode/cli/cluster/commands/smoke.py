"""`gpunode cluster smoke`."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import click

from gpunode.cli.cluster.options import ClusterContext, cluster_options, duration, namespace_option
from gpunode.cli.options import dry_option, json_option
from gpunode.cli.output import Printer
from gpunode.cluster.workloads import names
from gpunode.cluster.workloads.smoke import NodeResult, SmokeRun, chosen_nodes
from gpunode.cluster.workloads.smoke_pods import IMAGE, Setup
from gpunode.errors import GpunodeError
from gpunode.kube.objects import name_of
from gpunode.report.cluster.workloads import SmokeResult, WorkloadKeys, causes_of, of_smoke
from gpunode.report.cluster.workloads_text import smoke_lines, smoke_summary
from gpunode.report.model import HostReport


@contextlib.contextmanager
def _deferred_signals() -> Iterator[Callable[[], bool]]:
    """Defer signals to the end of the block, so that none cuts a request or the clean-up short."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    before = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in numbers
        if signal.getsignal(number) is not signal.SIG_IGN  # As under nohup.
    }
    try:
        yield lambda: bool(caught)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt


@click.command()
@click.option(
    "--node", "nodes", multiple=True, metavar="NAME", help="Test only this Node, even if it is cordoned."
)
@click.option("-l", "--selector", default="", help="Test only the Nodes with these labels.")
@namespace_option
@click.option(
    "--image", default=IMAGE, show_default=True, help="The image of the test pod. It needs sh and glibc."
)
@click.option(
    "--runtime-class",
    metavar="NAME",
    help="Use this RuntimeClass instead of the detected one, or '' for none.",
)
@click.option(
    "--timeout", type=duration, default="3m", show_default=True, help="How long to wait for each pod."
)
@click.option(
    "--parallel",
    type=click.IntRange(1, 100),
    default=10,
    show_default=True,
    help="How many pods to run at once.",
)
@dry_option
@cluster_options
@json_option
@click.pass_obj
def smoke(
    output: Printer,
    /,
    nodes: tuple[str, ...],
    selector: str,
    namespace: str | None,
    image: str,
    runtime_class: str | None,
    timeout: int,
    parallel: int,
    dry: bool,
    **cluster: str | None,
) -> None:
    """Run a GPU pod on each GPU node, report what it saw, and remove it.

    It takes only a GPU that is free, and stops no other pod.
    """
    api, results = ClusterContext.of(**cluster).api, []
    namespace = api.context.namespace if namespace is None else names.valid(namespace, "namespace")

    def report(outcome: NodeResult) -> None:
        causes = causes_of(outcome.check.detail) if outcome.check.result == "failed" else []
        result = SmokeResult(**dict(outcome), causes=causes)
        results.append(result)
        output.reports[result.node] = of_smoke(result)
        output.write(smoke_lines(result))
        output.close_with([smoke_summary(results)])

    chosen = chosen_nodes(api, nodes, selector)
    if dry:
        for name in map(name_of, chosen):
            notice = (
                f"A test pod with the image {image} would run on this Node, in the namespace {namespace}, if "
                "a GPU is free."
            )
            output.add(HostReport(name=name, status="pending", notices=[notice]), "check")
        return
    setup = Setup(namespace, image, runtime_class, timeout, parallel)
    with _deferred_signals() as is_stopped:
        run = SmokeRun(api, setup, report, output.progress, is_stopped, lambda text: bool(causes_of(text)))
        try:
            run.run(chosen, were_named=bool(nodes))
        finally:
            results.sort(key=lambda result: result.node)
            output.extra |= WorkloadKeys(smoke=results, left_behind=run.left_behind).given()
            if run.left_behind:
                output.progress(
                    f"The next run removes the remaining pods. To remove them now, run `{run.removal}`."
                )
    if run.left_behind:
        raise GpunodeError(f"these pods are not gone yet: {', '.join(run.left_behind)}")
