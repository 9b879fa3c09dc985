"""`gpunode init`."""

import os
import shutil
from pathlib import Path

import click

from gpunode.cli.options import dry_option
from gpunode.errors import GpunodeError
from gpunode.resources import SHIPPED

STARTER_FILES = (
    "inventory.py",
    "deploys/gpu_node.py",
    "deploys/verify.py",
    "deploys/revert.py",
    "deploys/bootstrap.py",
)


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@dry_option
def init(directory: Path, dry: bool) -> None:
    """Write a starter inventory and deploys."""
    if existing := [name for name in STARTER_FILES if os.path.lexists(directory / name)]:
        raise GpunodeError(f"{directory / existing[0]} exists, so nothing was written")
    if dry:
        click.echo("\n".join(f"would write {directory / name}" for name in STARTER_FILES))
        return
    for name in STARTER_FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SHIPPED / name, directory / name)
        click.echo(f"wrote {directory / name}")
    click.echo(
        f"Next, in {directory}: list your hosts in inventory.py, and run\n"
        "  gpunode doctor inventory.py\n"
        "  pyinfra inventory.py deploys/gpu_node.py --dry"
    )
