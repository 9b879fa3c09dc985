"""`gpunode history`."""

from typing import Any

import click

from gpunode.cli.options import verbose_option
from gpunode.cli.output import Printer
from gpunode.cli.sources import Source, root_option, target_options
from gpunode.errors import HostError
from gpunode.report import build
from gpunode.report.history import ListedRun, listed
from gpunode.report.render.history import lines


@click.command()
@target_options
@root_option
@verbose_option
@click.pass_obj
def history(printer: Printer, /, **source: Any) -> None:
    """List each host's runs, oldest first. Changes nothing.

    Each has its id, time, user, version, rules, files, restarts and outcome, and says whether it can
    still be reverted.
    """
    runs: list[ListedRun] = []
    with Source(**source).open() as runner:
        for name, read in runner.each(
            lambda session: listed(session.name, session.reader.histories())
        ).items():
            report, own = (build.failed(name, str(read)), []) if isinstance(read, HostError) else read
            printer.reports[name] = report
            runs += own
    runs.sort(key=lambda run: run.time)
    if printer.as_json:
        printer.extra["runs"] = [run.model_dump() for run in runs]
    else:
        printer.close_with(lines(list(printer.reports.values()), runs, printer.style))
