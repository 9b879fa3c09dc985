"""The subcommands that work on hosts."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from gpunode.cli.confirmation import confirm
from gpunode.cli.output import Printer
from gpunode.cli.report_files import report_file_options
from gpunode.cli.sources import Source, TakesSnapshots, root_option, snapshot_option, target_options
from gpunode.fleet.planners import for_bootstrap, for_repair, for_revert
from gpunode.fleet.runner import Planner, Runner
from gpunode.fleet.session import Session
from gpunode.report import build
from gpunode.report.wording import counted

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask before changing anything.")


def _show_plans(runner: Runner, planner: Planner, printer: Printer) -> None:
    for report in runner.reports(lambda session: planner(session).report):
        printer.add(report)


def _change(runner: Runner, planner: Planner, printer: Printer, yes: bool) -> None:
    """Plan every host, ask unless `yes`, and apply the plans in waves."""
    jobs = runner.plan_all(planner)
    if printer.as_json and not yes:  # The document comes only at the end, after the question.
        for job in jobs:
            printer.show(job.report)
    if jobs and (yes or confirm(f"Apply these changes to {counted(len(jobs), 'host')}?")):
        runner.apply(*jobs)


@click.command(cls=TakesSnapshots)
@target_options
@root_option
@snapshot_option
@report_file_options
@click.option("-v", "--verbose", is_flag=True, help="Shorten no list, and show the checks that passed.")
@click.pass_obj
def doctor(printer: Printer, /, verbose: bool, **source: Any) -> None:
    """Name what is wrong, worst first. Changes nothing.

    Each finding has its evidence, what it breaks, its remedy and what to avoid. Only errors exit with 2.
    """
    with Source(**source).open() as runner:
        reports = runner.reports(lambda session: build.diagnosed(session.name, session.examine()))
    printer.add_diagnosis(reports, verbose)


@click.command(cls=TakesSnapshots)
@target_options
@root_option
@snapshot_option
@report_file_options
@click.pass_obj
def plan(printer: Printer, /, **source: Any) -> None:
    """Show the findings, the diff and the restarts. Changes nothing."""
    with Source(**source).open() as runner:
        _show_plans(runner, for_repair, printer)


@click.command()
@target_options
@root_option
@yes_option
@report_file_options
@click.pass_obj
def apply(printer: Printer, /, yes: bool, **source: Any) -> None:
    """Plan, confirm, apply in waves, and verify."""
    with Source(**source).open() as runner:
        _change(runner, for_repair, printer, yes)


@click.command()
@target_options
@yes_option
@click.option("--dry", is_flag=True, help="Show the stages and their diffs, and change nothing.")
@click.pass_obj
def bootstrap(printer: Printer, /, yes: bool, dry: bool, **source: Any) -> None:
    """Take a bare OS to a verified GPU node.

    Installs the driver, the toolkit and, with gpu_install_runtime, a runtime. It reboots only with
    gpu_allow=reboot; without that it stops with 2, and the next run goes on.
    """
    if source["target"] is None:
        raise click.UsageError("give a TARGET: inventory.py, host1,host2 or @local")
    with Source(**source).open() as runner:
        if dry:
            _show_plans(runner, for_bootstrap, printer)
        else:
            _change(runner, for_bootstrap, printer, yes)


@click.command()
@target_options
@root_option
@yes_option
@click.option("--all", "everything", is_flag=True, help="Undo every apply, not only the last.")
@click.pass_obj
def revert(printer: Printer, /, yes: bool, everything: bool, **source: Any) -> None:
    """Undo the latest run among these hosts, byte for byte."""
    if everything:
        source["data"] += ("gpu_revert=all",)
    with Source(**source).open() as runner:
        _change(runner, partial(for_revert, runner.latest_run()), printer, yes)


@click.command()
@target_options
@report_file_options
@click.pass_obj
def verify(printer: Printer, /, **source: Any) -> None:
    """Check NVML on the host and inside a container."""
    with Source(**source).open() as runner:
        for report in runner.reports(Session.verify):
            printer.add(report)


@click.command()
@target_options
@root_option
@click.option(
    "-o",
    "--output",
    "directory",
    type=click.Path(readable=False, path_type=Path),
    required=True,
    help="The directory to write to.",
)
@click.pass_obj
def snapshot(printer: Printer, /, directory: Path, **source: Any) -> None:
    """Write a masked snapshot of each host, for `--snapshot`."""
    from gpunode.cli.snapshot_files import SnapshotFiles

    with Source(**source).open() as runner:
        files = SnapshotFiles(directory, list(runner.targets))
        for report in runner.reports(
            lambda session: files.save(session.name, session.examine().host.snapshot)
        ):
            printer.add(report)
