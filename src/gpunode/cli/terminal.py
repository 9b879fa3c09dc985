"""The writing of lines: coloured and wrapped on a terminal, and unchanged anywhere else."""

import os
import shutil
import sys
from collections.abc import Iterable

import click

from gpunode.report.render import meter
from gpunode.report.render.text import Line, safe
from gpunode.report.render.wrapping import wrapped

MIN_WIDTH, MAX_WIDTH = 40, 120  # Longer lines of prose are hard to follow.


def write(lines: Iterable[Line], to_stderr: bool = False, bold: bool = False) -> None:
    meter.erase()
    is_terminal = (sys.stderr if to_stderr else sys.stdout).isatty()
    is_plain = not is_terminal or bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    width = max(MIN_WIDTH, min(shutil.get_terminal_size().columns, MAX_WIDTH))
    for text, colour in safe(lines):
        for line in [text] if is_plain else wrapped(text, width):
            is_styled = not is_plain and (colour or bold)
            click.echo(click.style(line, fg=colour, bold=bold or None) if is_styled else line, err=to_stderr)


def drop_stdout() -> None:
    """Point stdout at /dev/null after a broken pipe, or Python would fail again as it flushes on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
