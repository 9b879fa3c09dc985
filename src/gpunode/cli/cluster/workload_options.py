"""The options and JSON output that `cluster pods`, `recover`, `probes` and `smoke` share."""

import re

import click

from gpunode.cli.output import Printer
from gpunode.report.cluster.workloads import WorkloadKeys

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_LONGEST = 24 * 3600


def duration(text: str | int) -> int:
    """Parse a time such as 90s or 10m into seconds. click turns the ValueError into a usage error."""
    parts = re.fullmatch(r"([0-9]{1,9})([smh]?)", str(text))
    if not parts or not 0 < int(parts[1]) * _UNITS[parts[2]] <= _LONGEST:
        raise ValueError(f"{text!r} is not a time from 1s to 24h, such as 90, 90s or 10m")
    return int(parts[1]) * _UNITS[parts[2]]


namespace_option = click.option("-n", "--namespace", help="In place of the context's namespace.")


def publish(output: Printer, keys: WorkloadKeys) -> None:
    output.extra |= keys.model_dump(include=keys.model_fields_set)
