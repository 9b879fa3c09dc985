"""The options that write a run's report to a file."""

import os
import stat
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from gpunode.cli import completion
from gpunode.cli.atomic import OWNER_ONLY, STAGING_PREFIX, replace_file
from gpunode.cli.options import Command
from gpunode.cli.output import Printer
from gpunode.report.model import RunReport

WORLD_READABLE = 0o644  # node_exporter runs as a user of its own.


def _write_metrics(path: Path, run: RunReport) -> None:
    from gpunode.report.render import prometheus

    replace_file(path, prometheus.text(run, time.time()).encode(), WORLD_READABLE)


def _write_privately(path: Path, text: str) -> None:
    """Write a report. It holds lines of root's files, so a new file is private to its owner."""
    replace_file(path, text.encode(), stat.S_IMODE(path.stat().st_mode) if path.exists() else OWNER_ONLY)


def _write_page(path: Path, run: RunReport) -> None:
    from gpunode.report.render import html  # It loads the cluster's rules too.

    _write_privately(path, html.page(run, time.time()))


def _write_markdown(path: Path, run: RunReport) -> None:
    from gpunode.report.render import markdown

    _write_privately(path, markdown.page(run))


def _why_unwritable(path: Path) -> str | None:
    try:
        # The rename would put a plain file in the place of /dev/null or /dev/stdout.
        if os.path.lexists(path) and not stat.S_ISREG(path.lstat().st_mode):
            return "it is a directory, a link or a device, and not a plain file"
        with tempfile.TemporaryFile(dir=path.parent, prefix=STAGING_PREFIX):
            path.exists()  # Raises for a name that is too long.
    except OSError as error:
        return error.strerror
    return None


def writable_path(printer: Printer, flag: str, given: str) -> Path:
    """Return the path that an option names. Raise `UsageError` unless the run can write a file there."""
    path = Path(given)
    if given.startswith("-") or not given:
        raise click.UsageError(f"{flag} takes the name of a file")
    if reason := _why_unwritable(path):
        raise click.UsageError(f"{flag} {path} cannot be written: {reason}")
    if any(path.resolve() == taken.resolve() for taken in printer.files):
        raise click.UsageError(f"{flag} and another option name the same file")
    return path


def _file_option(
    flag: str, write: Callable[[Path, RunReport], None], text: str
) -> Callable[[Command], Command]:
    def register(context: click.Context, option: click.Parameter, given: str | None) -> None:
        if given is not None:
            path = writable_path(context.obj, flag, given)
            context.obj.files[path] = partial(write, path)

    return click.option(
        flag,
        metavar="FILE",
        expose_value=False,
        callback=register,
        help=text,
        shell_complete=completion.files,
    )


markdown_option = _file_option("--markdown", _write_markdown, "Also write the report for a merge request.")


def report_file_options(command: Command) -> Command:
    command = _file_option("--prometheus", _write_metrics, "Also write metrics for node_exporter.")(command)
    return _file_option("--html", _write_page, "Also write the report as one HTML page.")(
        markdown_option(command)
    )
