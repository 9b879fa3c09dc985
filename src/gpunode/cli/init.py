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
    "deploys/uninstall.py",
)


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--templates", is_flag=True, help="Also copy gpunode's templates, for use with gpu_templates.")
@dry_option
def init(directory: Path, templates: bool, dry: bool) -> None:
    """Write a starter inventory and deploys."""
    existing = [name for name in STARTER_FILES if os.path.lexists(directory / name)]
    if existing and not templates:
        raise GpunodeError(
            f"{directory / existing[0]} already exists, so nothing was written. Choose another directory."
        )
    names = [*([] if existing else STARTER_FILES), *(_template_files() if templates else [])]
    for name in names:
        path = directory / name
        if os.path.lexists(path):
            click.echo(f"kept {path}")
        elif dry:
            click.echo(f"would write {path}")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(SHIPPED / name, path)
            click.echo(f"wrote {path}")
    if not (dry or existing):
        click.echo(
            f"Next, in {directory}: list your hosts in inventory.py, and run\n"
            "  gpunode doctor inventory.py\n"
            "  pyinfra inventory.py deploys/gpu_node.py --dry"
        )
    if templates and not dry:
        click.echo(
            'To use the templates, set "gpu_templates": "templates" in inventory.py. Delete the '
            "templates that you do not change, so that gpunode uses its latest versions of them."
        )


def _template_files() -> list[str]:
    from gpunode.formats.template_samples import SAMPLES

    return [f"templates/{name}.j2" for name in SAMPLES]
