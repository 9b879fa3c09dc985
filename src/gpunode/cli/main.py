"""The entry point: every way to end becomes an exit code and, with `--json`, one document."""

import gc
import os
import sys
from typing import TYPE_CHECKING

import click

from gpunode.cli import outline
from gpunode.cli.answer import Answer
from gpunode.cli.group import MODULES, WITHOUT_HOSTS, gpunode
from gpunode.errors import GpunodeError

if TYPE_CHECKING:
    from gpunode.cli.output import Printer

INTERRUPTED = 130
YOUNG_OBJECTS = 500_000  # Between collections. More than the imports make, which are never garbage.


def run(arguments: list[str]) -> int:
    # Known before parsing, so that bad usage gets a document too.
    command = next((word for word in arguments if not word.startswith("-")), "")
    as_json = "--json" in arguments and not {"-h", "--help"} & set(arguments)
    output: Answer | Printer = Answer(command, as_json)
    try:
        if command in MODULES.keys() - WITHOUT_HOSTS:
            from gpunode.cli import output as reporting  # Slow enough to be interrupted.

            output = reporting.Printer(command, as_json)
        gpunode.main(arguments, prog_name="gpunode", standalone_mode=False, obj=output)
    except (click.Abort, KeyboardInterrupt) as error:
        on_hosts = "; a host that was being changed finishes or undoes that by itself"
        output.finish("interrupted" + on_hosts * (command != "cluster" and not isinstance(output, Answer)))
        said = (error.__cause__ or error).args  # `interrupts` gives the status for its signal.
        return said[0] if said and isinstance(said[0], int) else INTERRUPTED
    except click.ClickException as error:
        if not isinstance(output, Answer):
            output.files.clear()  # In `doctor --html inventory.py`, that file was not meant to be the page.
        return output.finish(error.format_message())
    except (GpunodeError, OSError) as error:
        return output.finish(str(error))
    return output.finish()


def main() -> None:
    if instruction := os.environ.get(outline.COMPLETE_VARIABLE):
        sys.exit(outline.complete(instruction))
    gc.set_threshold(YOUNG_OBJECTS)
    code = run(sys.argv[1:])
    gc.freeze()  # Or the exit takes apart every object, one by one.
    sys.exit(code)
