"""The question before a change."""

import sys

import click

from gpunode.errors import GpunodeError
from gpunode.formats.terminal import printable

MAX_ANSWER_LENGTH = 1000


def confirm(question: str) -> bool:
    click.echo(f"{printable(question)} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline(MAX_ANSWER_LENGTH) if sys.stdin else ""
    if not answer:
        raise GpunodeError(
            "nothing was changed, because there is no input to read a confirmation from; pass -y to confirm"
        )
    return answer.strip().lower() in ("y", "yes")
