"""`gpunode revert`."""

from functools import partial
from typing import Any

import click

from gpunode.cli.changing import change, change_options
from gpunode.cli.output import Printer
from gpunode.cli.report_files import markdown_option
from gpunode.cli.sources import Source, root_option, target_options
from gpunode.fleet.planners import for_revert
from gpunode.formats import run_id


def _checked_id(context: click.Context, parameter: click.Parameter, given: str | None) -> str | None:
    if given is not None and not run_id.parse(given):
        raise click.BadParameter(f"give a run id such as {run_id.EXAMPLE}; `gpunode history` lists the ids")
    return given


@click.command()
@target_options
@root_option
@change_options
@markdown_option
@click.option("--all", "everything", is_flag=True, help="Undo every apply, not only the last.")
@click.option("--run", metavar="ID", callback=_checked_id, help="Undo the run with this id; see `history`.")
@click.pass_obj
def revert(
    printer: Printer, /, dry: bool, yes: bool, everything: bool, run: str | None, **source: Any
) -> None:
    """Undo the latest run among these hosts, or the one with an id, byte for byte."""
    if everything and run:
        raise click.UsageError("--run undoes one run and --all undoes every run, so you cannot combine them")
    if everything or run:
        source["data"] += (f"gpu_revert={run or 'all'}",)
    with Source(**source).open() as runner:
        change(runner, partial(for_revert, runner.latest_run()), printer, dry, yes)
