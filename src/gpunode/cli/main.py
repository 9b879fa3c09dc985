"""The entry point: every way to end becomes an exit code and, with `--json`, one document."""

import gc
import os
import sys
from functools import cache
from typing import TYPE_CHECKING

import click

from gpunode.cli import completion
from gpunode.cli.group import gpunode
from gpunode.errors import GpunodeError

if TYPE_CHECKING:
    from gpunode.cli.output import Printer

INTERRUPTED = 130
WITHOUT_HOSTS = ("", "cluster", "explain", "init")
YOUNG_OBJECTS = 500_000  # Between collections. More than the imports make, which are never garbage.


def run(arguments: list[str]) -> int:
    """Run the command line, and return its exit code."""
    # Known before parsing, so that bad usage gets a document too.
    command = next((word for word in arguments if not word.startswith("-")), "")
    as_json = "--json" in arguments and not {"-h", "--help"} & set(arguments)

    @cache
    def printer() -> "Printer":
        from gpunode.cli.output import Printer

        return Printer(command, as_json)

    try:
        gpunode.main(arguments, prog_name="gpunode", standalone_mode=False, obj=printer)
    except (click.Abort, KeyboardInterrupt) as error:
        on_hosts = "; any host that was being changed will finish or undo the change by itself"
        printer().finish("interrupted" if command in WITHOUT_HOSTS else f"interrupted{on_hosts}")
        said = (error.__cause__ or error).args  # `interrupts` gives the status for its signal.
        return said[0] if said and isinstance(said[0], int) else INTERRUPTED
    except click.ClickException as error:
        printer().files.clear()  # In `doctor --html inventory.py`, that file was not meant to be the page.
        return printer().finish(error.format_message())
    except (GpunodeError, OSError) as error:
        return printer().finish(str(error))
    return printer().finish() if command or as_json else 0


def main() -> None:
    if instruction := os.environ.get(completion.VARIABLE):
        sys.exit(completion.complete(gpunode, instruction))
    gc.set_threshold(YOUNG_OBJECTS)
    code = run(sys.argv[1:])
    gc.freeze()  # Or the exit takes apart every object, one by one.
    sys.exit(code)
