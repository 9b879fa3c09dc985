"""The subcommands."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from gpunode.cli.output import Output
from gpunode.cli.snapshot_files import SnapshotFiles
from gpunode.cli.sources import Source, root_option, snapshot_option, target_options
from gpunode.errors import GpunodeError, HostError
from gpunode.plan.plan import Plan
from gpunode.report import build
from gpunode.report.model import HostReport
from gpunode.resources import SHIPPED
from gpunode.workflow import Session

STARTER_FILES = ("inventory.py", "deploys/gpu_node.py", "deploys/verify.py")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpunode")
def gpunode() -> None:
    """Bring NVIDIA GPU hosts to a correct state, and prove it.

    TARGET is what pyinfra takes: an inventory file, host1,host2 or @local.

    \b
    Exit codes:
      0    healthy, or done
      2    errors found, changes pending, or errors left after an apply
      1    could not do the job
      130  interrupted
    """


def _report(name: str, result: Plan | HostError) -> HostReport:
    return build.failed(name, str(result)) if isinstance(result, HostError) else build.planned(name, result)


@gpunode.command()
@target_options
@root_option
@snapshot_option
@click.pass_obj
def plan(output: Output, /, **source: Any) -> None:
    """Show the findings, the diff and the restarts. Changes nothing."""
    with Source(**source).open() as hosts:
        for name, result in hosts.each(Session.plan).items():
            output.add(_report(name, result))


@gpunode.command()
@target_options
@root_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask before changing anything.")
@click.pass_obj
def apply(output: Output, /, yes: bool, **source: Any) -> None:
    """Plan, confirm, apply and verify."""
    with Source(**source).open() as hosts:
        work = []
        for name, result in hosts.each(lambda session: (session, session.plan())).items():
            output.add(report := _report(name, result if isinstance(result, HostError) else result[1]))
            if not isinstance(result, HostError) and not result[1].is_empty:
                work.append(result)
                if output.as_json and not yes:
                    output.show(report)
        if work and (yes or _confirm(len(work))):
            # One host at a time, so that no two servers of a cluster restart together.
            for session, host_plan in work:
                output.add(session.apply(host_plan), plan_was_shown=True)


def _confirm(hosts: int) -> bool:
    click.echo(f"Apply these changes to {hosts} host{'s' * (hosts > 1)}? [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline()
    if not answer:
        raise GpunodeError("nothing was changed: there is no input to confirm with; pass -y")
    return answer.strip().lower() in ("y", "yes")


@gpunode.command()
@target_options
@click.pass_obj
def verify(output: Output, /, **source: Any) -> None:
    """Check NVML on the host and inside a container."""
    with Source(**source).open() as hosts:
        for name, result in hosts.each(Session.verify).items():
            output.add(build.failed(name, str(result)) if isinstance(result, HostError) else result)


@gpunode.command()
@target_options
@root_option
@click.option("-o", "--output", "folder", type=Path, required=True, help="The folder to write to.")
@click.pass_obj
def snapshot(output: Output, /, folder: Path, **source: Any) -> None:
    """Write a masked snapshot of each host, for `plan --snapshot`."""
    with Source(**source).open() as hosts:
        files = SnapshotFiles(folder)
        for name, result in hosts.each(Session.plan).items():
            if isinstance(result, HostError):
                output.add(build.failed(name, str(result)))
                continue
            output.add(files.save(name, result.node.snapshot))


@gpunode.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a starter inventory and deploys."""
    if existing := [name for name in STARTER_FILES if os.path.lexists(folder / name)]:
        raise GpunodeError(f"{folder / existing[0]} exists, so nothing was written")
    for name in STARTER_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SHIPPED / name, folder / name)
        click.echo(f"wrote {folder / name}")
    click.echo(
        f"Next, in {folder}: list your hosts in inventory.py, and run\n  pyinfra "
        "inventory.py deploys/gpu_node.py --dry"
    )
