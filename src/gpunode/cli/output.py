"""The printing of reports, as text or as one JSON document at the end, and their writing to files."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from gpunode.formats.terminal import printable
from gpunode.report.model import SCHEMA, HostReport, RunReport, exit_code
from gpunode.report.progress import ProgressCounter
from gpunode.report.render import meter, run, terminal, text
from gpunode.report.style import Style, View


class Printer:
    def __init__(self, command: str, as_json: bool) -> None:
        self.command, self.as_json = command, as_json
        self.style, self._backlog = Style(), run.Backlog()
        self._view: View = "plan"
        self.reports = self._backlog.reports
        self.answer: dict[str, Any] = {"causes": [], "suggestions": []}  # `explain` prints this, not hosts.
        self.extra: dict[str, Any] = {}  # Further keys of the document.
        self.files: dict[Path, Callable[[RunReport], None]] = {}
        self._closing: list[text.Line] = []

    def add(self, report: HostReport, view: View) -> None:
        """Record a host's report in place of any earlier one. It is shown with the others, by `flush`."""
        self._backlog.add(report, view)
        self._view = view

    def flush(self) -> None:
        self.write(self._backlog.take(self.style))

    def close_with(self, lines: Iterable[text.Line]) -> None:
        """End the text with `lines`."""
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

    def show(self, report: HostReport) -> None:
        self.write(run.midway(report, self.style))

    def finish(self, error: str | None = None) -> int:
        """Write the report files, print the end of the output, and return the exit status."""
        reports = list(self.reports.values())
        errors = [error, *self._write_files(RunReport(self.command, reports, error, self._view, self.style))]
        error = "; ".join(filter(None, errors)) or None
        try:
            self._print_the_end(reports, error)
        except BrokenPipeError:  # As after `| head`.
            terminal.drop_stdout()
        if error:
            click.echo(f"gpunode: {printable(error)}", err=True)
        return 1 if error else exit_code(reports)

    def _write_files(self, report: RunReport) -> list[str]:
        failures = []
        for path, write in self.files.items():
            try:
                write(report)
            except OSError as error:
                failures.append(f"{path} cannot be written: {error.strerror}")
        return failures

    def _print_the_end(self, reports: list[HostReport], error: str | None) -> None:
        if self.as_json:
            hosts = [report.model_dump() for report in reports]
            body = self.answer if self.command == "explain" else {"hosts": hosts}
            click.echo(json.dumps({"schema": SCHEMA, **body, **self.extra, "error": error}, indent=2))
        else:
            self.flush()
            self.write(self._closing)
