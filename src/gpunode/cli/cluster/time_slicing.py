"""The option that `values` and `apply` share."""

import click

MOST_REPLICAS = 1000  # Far beyond any use; it catches a typing mistake.

time_slicing_option = click.option(
    "--time-slicing",
    type=click.IntRange(1, MOST_REPLICAS),
    metavar="N",
    help="Let N pods share each GPU; 1 for no sharing.",
)
