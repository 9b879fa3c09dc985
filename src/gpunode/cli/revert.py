"""`gpunode revert`."""

from functools import partial
from typing import Any

import click

from gpunode.cli.changing import change, change_options
from gpunode.cli.output import Printer
from gpunode.cli.sources import Source, root_option, target_options
from gpunode.fleet.planners import for_revert


@click.command()
@target_options
@root_option
@change_options
@click.option("--all", "everything", is_flag=True, help="Undo every apply, not only the last.")
@click.pass_obj
def revert(printer: Printer, /, dry: bool, yes: bool, everything: bool, **source: Any) -> None:
    """Undo the latest run among these hosts, byte for byte."""
    if everything:
        source["data"] += ("gpu_revert=all",)
    with Source(**source).open() as runner:
        change(runner, partial(for_revert, runner.latest_run()), printer, dry, yes)
