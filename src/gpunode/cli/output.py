"""The printing of reports, as text or as one JSON document at the end, and their writing to files."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from gpunode.cli import terminal
from gpunode.formats.terminal import printable
from gpunode.report.model import SCHEMA, HostReport, RunReport, exit_code
from gpunode.report.progress import ProgressCounter
from gpunode.report.render import diagnosis, meter, summary, text


class Printer:
    def __init__(self, command: str, as_json: bool) -> None:
        self.command, self.as_json = command, as_json
        self.reports: dict[str, HostReport] = {}
        self.answer: dict[str, Any] = {"causes": [], "suggestions": []}  # `explain` prints this, not hosts.
        self.extra: dict[str, Any] = {}  # Further keys of the document.
        self.files: dict[Path, Callable[[RunReport], None]] = {}
        self._closing: list[text.Line] = []

    def add(self, report: HostReport, plan_was_shown: bool = False) -> None:
        """Record and show a host's report, which replaces any earlier report of that host."""
        self.reports[report.name] = report
        if not self.as_json:
            self.show(report, plan_was_shown)

    def add_diagnosis(self, reports: list[HostReport], verbose: bool) -> None:
        """Record a diagnosis. It is shown last, so that files are written even if a pipe closes early."""
        self.reports = {report.name: report for report in reports}
        self._closing = [] if self.as_json else diagnosis.lines(reports, verbose)

    def close_with(self, lines: Iterable[text.Line]) -> None:
        """End the output with `lines` instead of the count of hosts, which speaks of changes."""
        self._closing = list(lines)

    def progress(self, line: str) -> None:
        meter.erase()
        click.echo(printable(line), err=True)

    def log(self, name: str, line: str) -> None:
        self.progress(f"[{name}] {line}")

    def meter(self, counter: ProgressCounter) -> meter.Meter:
        return meter.Meter(counter)

    def write(self, lines: Iterable[text.Line]) -> None:
        terminal.write(lines, to_stderr=self.as_json)

    def show(self, report: HostReport, plan_was_shown: bool = False) -> None:
        terminal.write([(f"[{report.name}]", None)], to_stderr=self.as_json, bold=True)
        self.write(text.lines(report, plan_was_shown))

    def finish(self, error: str | None = None) -> int:
        """Write the report files, print the end of the output, and return the exit status."""
        reports = list(self.reports.values())
        errors = [error, *self._write_files(RunReport(self.command, reports, error))]
        error = "; ".join(filter(None, errors)) or None
        try:
            self._print_the_end(reports, error)
        except BrokenPipeError:  # As after `| head`.
            terminal.drop_stdout()
        if error:
            click.echo(f"gpunode: {printable(error)}", err=True)
        return 1 if error else exit_code(reports)

    def _write_files(self, run: RunReport) -> list[str]:
        failures = []
        for path, write in self.files.items():
            try:
                write(run)
            except OSError as error:
                failures.append(f"{path} cannot be written: {error.strerror}")
        return failures

    def _print_the_end(self, reports: list[HostReport], error: str | None) -> None:
        if self.as_json:
            hosts = [report.model_dump() for report in reports]
            body = self.answer if self.command == "explain" else {"hosts": hosts}
            click.echo(json.dumps({"schema": SCHEMA, **body, **self.extra, "error": error}, indent=2))
        elif self._closing:
            self.write(self._closing)
        elif len(reports) > 1:
            self.write([("", None), summary.of_run(reports)])
