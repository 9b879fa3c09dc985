"""Prints reports: text as they come, or one JSON document at the end."""

import json
import os

import click

from gpunode.formats.terminal import printable
from gpunode.report import text
from gpunode.report.model import SCHEMA, HostReport, exit_code


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.reports: dict[str, HostReport] = {}

    def add(self, report: HostReport, plan_was_shown: bool = False) -> None:
        """A later report of a host takes the place of the earlier one."""
        self.reports[report.name] = report
        if not self.as_json:
            self.show(report, plan_was_shown)

    def progress(self, line: str) -> None:
        click.echo(printable(line), err=True)

    def show(self, report: HostReport, plan_was_shown: bool = False) -> None:
        colour = False if os.environ.get("NO_COLOR") else None
        click.secho(f"[{printable(report.name)}]", bold=True, color=colour, err=self.as_json)
        for line, shade in text.lines(report, plan_was_shown):
            click.secho(line, fg=shade, color=colour, err=self.as_json)

    def finish(self, error: str | None = None) -> int:
        if error:
            click.echo(f"gpunode: {printable(error)}", err=True)
        if self.as_json:
            hosts = [report.model_dump() for report in self.reports.values()]
            click.echo(json.dumps({"schema": SCHEMA, "hosts": hosts, "error": error}, indent=2))
        return 1 if error else exit_code(list(self.reports.values()))
