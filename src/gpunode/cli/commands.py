"""The subcommands that work on hosts."""

from pathlib import Path
from typing import Any

import click

from gpunode.cli.changing import change
from gpunode.cli.output import Printer
from gpunode.cli.reading import reports_of
from gpunode.cli.report_files import report_file_options
from gpunode.cli.sources import Hosts, Source, TakesSnapshots, root_option, snapshot_option, target_options
from gpunode.fleet.install.job import Planner, for_bootstrap, for_repair, for_revert
from gpunode.fleet.job import Job
from gpunode.fleet.session import Session
from gpunode.plan.revert import latest_run
from gpunode.report import build

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask before changing anything.")


def _show_plans(hosts: Hosts, planner: Planner, output: Printer) -> None:
    for report in reports_of(hosts, lambda session: planner(session).report):
        output.add(report)


@click.command(cls=TakesSnapshots)
@target_options
@root_option
@snapshot_option
@report_file_options
@click.option("-v", "--verbose", is_flag=True, help="Shorten no list, and show the checks that passed.")
@click.pass_obj
def doctor(output: Printer, /, verbose: bool, **source: Any) -> None:
    """Name what is wrong, worst first. Changes nothing.

    Each finding has its evidence, what it breaks, its remedy and what to avoid. Only errors exit with 2.
    """
    with Source(**source).open() as hosts:
        reports = reports_of(hosts, lambda session: build.diagnosed(session.name, session.examine()))
    output.add_diagnosis(reports, verbose)


@click.command(cls=TakesSnapshots)
@target_options
@root_option
@snapshot_option
@report_file_options
@click.pass_obj
def plan(output: Printer, /, **source: Any) -> None:
    """Show the findings, the diff and the restarts. Changes nothing."""
    with Source(**source).open() as hosts:
        _show_plans(hosts, for_repair, output)


@click.command()
@target_options
@root_option
@yes_option
@report_file_options
@click.pass_obj
def apply(output: Printer, /, yes: bool, **source: Any) -> None:
    """Plan, confirm, apply in waves, and verify."""
    with Source(**source).open() as hosts:
        change(hosts, for_repair, output, yes)


@click.command()
@target_options
@yes_option
@click.option("--dry", is_flag=True, help="Show the stages and their diffs, and change nothing.")
@click.pass_obj
def bootstrap(output: Printer, /, yes: bool, dry: bool, **source: Any) -> None:
    """Take a bare OS to a verified GPU node.

    Installs the driver, the toolkit and, with gpu_install_runtime, a runtime. It reboots only with
    gpu_allow=reboot; without that it stops with 2, and the next run goes on.
    """
    if source["target"] is None:
        raise click.UsageError("give a TARGET: inventory.py, host1,host2 or @local")
    with Source(**source).open() as hosts:
        if dry:
            _show_plans(hosts, for_bootstrap, output)
        else:
            change(hosts, for_bootstrap, output, yes)


@click.command()
@target_options
@root_option
@yes_option
@click.option("--all", "everything", is_flag=True, help="Undo every apply, not only the last.")
@click.pass_obj
def revert(output: Printer, /, yes: bool, everything: bool, **source: Any) -> None:
    """Undo the latest run among these hosts, byte for byte."""
    if everything:
        source["data"] += ("gpu_revert=all",)
    with Source(**source).open() as hosts:
        latest = latest_run.choose(hosts.each(Session.last_runs)) if len(hosts.names) > 1 else None

        def planner(session: Session) -> Job:
            session.latest = latest
            return for_revert(session)

        change(hosts, planner, output, yes)


@click.command()
@target_options
@report_file_options
@click.pass_obj
def verify(output: Printer, /, **source: Any) -> None:
    """Check NVML on the host and inside a container."""
    with Source(**source).open() as hosts:
        for report in reports_of(hosts, Session.verify):
            output.add(report)


@click.command()
@target_options
@root_option
@click.option("-o", "--output", "directory", type=Path, required=True, help="The directory to write to.")
@click.pass_obj
def snapshot(output: Printer, /, directory: Path, **source: Any) -> None:
    """Write a masked snapshot of each host, for `--snapshot`."""
    from gpunode.cli.snapshot_files import SnapshotFiles

    with Source(**source).open() as hosts:
        files = SnapshotFiles(directory, hosts.names)
        for report in reports_of(hosts, lambda one: files.save(one.name, one.examine().host.snapshot)):
            output.add(report)
