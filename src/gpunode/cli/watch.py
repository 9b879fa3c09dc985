"""`gpunode watch`."""

import contextlib
import os
import re
import socket
from dataclasses import replace
from pathlib import Path

import click
from gevent import monkey
from gevent.event import Event

from gpunode.cli import completion
from gpunode.cli.atomic import replace_file
from gpunode.cli.group import debug_option
from gpunode.cli.output import Printer
from gpunode.cli.report_files import WORLD_READABLE, writable_path
from gpunode.errors import SettingsError
from gpunode.kube.nodes import VALID_NAME
from gpunode.model.settings import WEEK_SECONDS, parse_settings
from gpunode.rules.registry import host_rules

_TAINT_KEY = rf"({VALID_NAME.pattern}/)?[A-Za-z0-9]([\w.-]{{0,61}}[A-Za-z0-9])?"
SECONDS = click.IntRange(1, WEEK_SECONDS)


def _rules(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    try:
        rules = parse_settings({"gpu_fix": ",".join(given)}, host_rules()).fix if given else ()
    except SettingsError as error:
        raise click.UsageError(str(error).replace("gpu_fix", "--repair")) from None
    if without_fix := [rule for rule in rules if host_rules()[rule].fixed == "no"]:
        raise click.UsageError(f"--repair lists {without_fix[0]}, for which gpunode has no fix")
    return rules


def _address(context: click.Context, option: click.Parameter, given: str | None) -> tuple[str, int] | None:
    if given is None:
        return None
    found = re.fullmatch(r"\[?([\w.:%-]+?)\]?:([0-9]{1,5})", given, re.ASCII)
    if not found or not 0 < int(found[2]) < 1 << 16:
        raise click.UsageError(f"--listen takes ADDRESS:PORT, such as 127.0.0.1:9835, and not {given}")
    return found[1], int(found[2])


def _require_sense(node: str | None, lease: str, taint: str | None, enter_host: bool) -> None:
    for flag, name in (("--node", node), ("--lease", lease)):
        if name is not None and not VALID_NAME.fullmatch(name):
            raise click.UsageError(f"{flag} takes a Kubernetes name in lower case, and not {name!r}")
    if taint is not None and not re.fullmatch(_TAINT_KEY, taint, re.ASCII):
        raise click.UsageError(
            f"--lift-taint takes a taint's key, with no value or effect, and not {taint!r}"
        )
    if taint and not node:
        raise click.UsageError("--lift-taint needs --node")
    if os.geteuid() != 0:
        raise click.UsageError("`gpunode watch` must run as root")
    # Without hostPID, the pod itself would be checked and taken for a host with no GPU.
    if enter_host and os.path.samefile("/proc/1/ns/mnt", "/proc/self/ns/mnt"):
        raise click.UsageError("--enter-host needs a privileged pod with hostPID. On a host, leave it out")


@click.command()
@click.option("--interval", type=SECONDS, default=60, metavar="SECONDS", help="Between checks. [default: 60]")
@click.option("--checks", type=click.IntRange(1), metavar="N", help="End after this many checks.")
@click.option(
    "--settings",
    "files",
    type=click.Path(readable=False, path_type=Path),
    multiple=True,
    metavar="FILE",
    help="A YAML or JSON file of gpu_ settings, read at each check.",
)
@click.option(
    "--prometheus", metavar="FILE", help="Write metrics for node_exporter.", shell_complete=completion.files
)
@click.option("--listen", metavar="ADDRESS:PORT", callback=_address, help="Serve /metrics and /healthz.")
@click.option("--node", metavar="NAME", help="Publish a condition and events on this Node, the host's own.")
@click.option(
    "--heartbeat",
    type=SECONDS,
    default=300,
    metavar="SECONDS",
    help="Between writes of a condition that is unchanged. [default: 300]",
)
@click.option(
    "--lift-taint", "taint", metavar="KEY", help="Take this taint off the Node once `verify` passes."
)
@click.option("--repair", multiple=True, metavar="RULES", callback=_rules, help="Fix what these rules find.")
@click.option(
    "--lease",
    default="gpunode-repair",
    metavar="NAME",
    help="The Lease under which Nodes are repaired in turn. [default: gpunode-repair]",
)
@click.option("--enter-host", is_flag=True, help="Reach the host from a privileged pod with hostPID.")
@debug_option
@click.pass_obj
def watch(
    ending: Printer,
    /,
    interval: int,
    checks: int | None,
    files: tuple[Path, ...],
    prometheus: str | None,
    listen: tuple[str, int] | None,
    node: str | None,
    heartbeat: int,
    taint: str | None,
    repair: tuple[str, ...],
    lease: str,
    enter_host: bool,
) -> None:
    """Check this host again and again, and publish the result.

    It changes nothing on the host without --repair. A signal ends it, with 0.
    """
    metrics_file = None if prometheus is None else writable_path(ending, "--prometheus", prometheus)
    _require_sense(node, lease, taint, enter_host)
    monkey.patch_all()  # Before pyinfra is imported, as its own command does.
    from gpunode.fleet.inventory.open import live_targets
    from gpunode.kube.lease import Lease
    from gpunode.kube.own_node import OwnNode
    from gpunode.watch import host, loop, publisher, restraint, server
    from gpunode.watch.repair import Alone, Repairer

    settings = host.read_settings(files)
    if settings.kubeconfig and not node:
        raise click.UsageError("gpu_kubeconfig needs --node, the name of this host's Node")
    os.environ["GPUNODE_ACTOR"] = restraint.ACTOR
    # The exit code says whether the watch could run, so what it finds goes to a printer of its own.
    printer = Printer("watch", as_json=False)
    printer.style = replace(
        printer.style, source=(f"@kubernetes/{node}" if enter_host and node else "@local",)
    )
    with contextlib.ExitStack() as stack:
        targets, _ = stack.enter_context(live_targets("@local", (), {}))
        local = targets["@local"].host
        local.connect(raise_exceptions=True)
        own_host = host.OwnHost(node or socket.gethostname(), local, files, enter_host)
        own_node = OwnNode(node, settings.kubeconfig, settings.kube_context) if node else None
        running = loop.Watch(own_host, printer, interval, Event(), taint=taint)
        if own_node:
            _ = own_node.api.context  # No later check could get over a kubeconfig that is missing.
            running.publisher = publisher.Publisher(own_node, heartbeat)
        if repair:
            turn = Lease(own_node.api, lease, own_node.name) if own_node else Alone()
            running.repairer = Repairer(
                repair, turn, own_node, own_host.session, printer, running.stopping, enter_host
            )
        if metrics_file:
            running.save_metrics = lambda text: replace_file(metrics_file, text.encode(), WORLD_READABLE)
        if listen:
            stack.enter_context(server.serving(running, *listen))
        running.run(checks)
