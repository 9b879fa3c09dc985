"""The options that several commands share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _be_verbose(context: click.Context, option: click.Parameter, is_given: bool) -> None:
    context.obj.style = replace(context.obj.style, verbose=is_given)


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_be_verbose,
    help="Show every diff, list and check in full.",
)
dry_option = click.option(
    "--dry", "--dry-run", "dry", is_flag=True, help="Show what would be done, and change nothing."
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask before changing anything.")
json_option = click.option(
    "--json", "as_json", is_flag=True, expose_value=False, help="Print one JSON document."
)
