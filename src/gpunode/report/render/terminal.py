"""The writing of lines: coloured and wrapped on a terminal, and unchanged anywhere else."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator

import click

from gpunode.report.render import meter
from gpunode.report.render.text import Line, safe
from gpunode.report.render.wrapping import wrapped

MIN_WIDTH, MAX_WIDTH = 40, 120  # Longer lines of prose are hard to follow.


def styled(lines: Iterable[Line], to_stderr: bool, margin: int = 0) -> Iterator[str]:
    """Yield the lines as they are to be written to stdout or stderr, beside a margin of so many columns."""
    is_terminal = (sys.stderr if to_stderr else sys.stdout).isatty()
    is_plain = not is_terminal or bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    width = max(MIN_WIDTH, min(shutil.get_terminal_size().columns, MAX_WIDTH)) - margin
    for text, colour in safe(lines):
        for line in [text] if is_plain else wrapped(text, width):
            if is_plain or not colour:
                yield line
            else:
                yield click.style(line, bold=True) if colour == "bold" else click.style(line, fg=colour)


def write(lines: Iterable[Line], to_stderr: bool = False) -> None:
    meter.erase()
    for line in styled(lines, to_stderr):
        click.echo(line, err=to_stderr)


def drop_stdout() -> None:
    """Point stdout at /dev/null after a broken pipe, or Python would fail again as it flushes on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
