"""The subcommands that work on hosts."""

import json
from pathlib import Path
from typing import Any

import click

from gpunode.cli import completion
from gpunode.cli.changing import change, change_options, show_plans
from gpunode.cli.options import verbose_option
from gpunode.cli.output import Printer
from gpunode.cli.report_files import markdown_option, report_file_options, writable_path
from gpunode.cli.sources import Source, TakesSnapshots, root_option, snapshot_option, target_options
from gpunode.fleet.planners import for_bootstrap, for_repair, for_uninstall
from gpunode.fleet.session import Session
from gpunode.report import build


@click.command(cls=TakesSnapshots)
@target_options
@root_option
@snapshot_option
@report_file_options
@verbose_option
@click.pass_obj
def doctor(printer: Printer, /, **source: Any) -> None:
    """Name what is wrong, worst first. Changes nothing.

    Each finding says what is wrong, what that breaks, and what to do next. Only errors exit with 2.
    """
    with Source(**source).open() as runner:
        for report in runner.reports(lambda session: build.diagnosed(session.name, session.examine())):
            printer.add(report, "diagnosis")


@click.command(cls=TakesSnapshots)
@target_options
@root_option
@snapshot_option
@click.option(
    "--out", metavar="FILE", help="Save the plan, for `apply --plan`.", shell_complete=completion.files
)
@report_file_options
@verbose_option
@click.pass_obj
def plan(printer: Printer, /, out: str | None, **source: Any) -> None:
    """Show the findings, the diff and the restarts. Changes nothing."""
    if out is None:
        with Source(**source).open(takes_saved_plan=True) as runner:
            show_plans(runner, for_repair, printer)
        return
    from gpunode.cli.plan_file import PlanFile

    file = PlanFile(writable_path(printer, "--out", out))
    printer.files[file.path] = file.write
    with Source(**source).open() as runner:
        file.discard()
        show_plans(runner, file.planner, printer)


@click.command()
@target_options
@root_option
@click.option(
    "--plan",
    "saved",
    metavar="FILE",
    help="Apply this saved plan, with its settings, and nothing else.",
    shell_complete=completion.files,
)
@change_options
@report_file_options
@click.pass_obj
def apply(printer: Printer, /, saved: str | None, dry: bool, yes: bool, **source: Any) -> None:
    """Plan, confirm, apply in waves, and verify."""
    if saved is not None:
        if not saved or any(pair.startswith("gpu_plan=") for pair in source["data"]):
            raise click.UsageError(
                "--plan needs the name of a file, and cannot be combined with --data gpu_plan"
            )
        source["data"] += (f"gpu_plan={json.dumps(saved)}",)
    with Source(**source).open(takes_saved_plan=True) as runner:
        change(runner, for_repair, printer, dry, yes)


@click.command()
@target_options
@change_options
@markdown_option
@click.pass_obj
def bootstrap(printer: Printer, /, yes: bool, dry: bool, **source: Any) -> None:
    """Take a bare OS to a verified GPU node.

    Installs the driver, the toolkit and, with gpu_install_runtime, a runtime. It reboots only with
    gpu_allow=reboot; without that it stops with 2, and the next run goes on.
    """
    if source["target"] is None:
        raise click.UsageError("give a TARGET: inventory.py, host1,host2 or @local")
    with Source(**source).open() as runner:
        change(runner, for_bootstrap, printer, dry, yes)


@click.command()
@target_options
@change_options
@markdown_option
@click.pass_obj
def uninstall(printer: Printer, /, yes: bool, dry: bool, **source: Any) -> None:
    """Remove all that gpunode put on the hosts, apart from packages.

    Reverts every run, and removes gpunode's files, units, holds, pins, repositories and keys, and then its
    journal and history. It lists what stays. This cannot be reverted.
    """
    if source["target"] is None:
        raise click.UsageError("give a TARGET: inventory.py, host1,host2 or @local")
    with Source(**source).open() as runner:
        change(runner, for_uninstall, printer, dry, yes)


@click.command()
@target_options
@report_file_options
@verbose_option
@click.pass_obj
def verify(printer: Printer, /, **source: Any) -> None:
    """Check NVML on the host and inside a container."""
    with Source(**source).open() as runner:
        for report in runner.reports(Session.verify):
            printer.add(report, "check")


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
            printer.add(report, "check")
