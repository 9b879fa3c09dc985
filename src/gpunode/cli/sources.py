"""The options that say what a command runs on: a pyinfra target, a tree of files, or a snapshot."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from gevent import monkey

from gpunode.cli import completion
from gpunode.cli.group import debug_option
from gpunode.cli.options import Command, json_option
from gpunode.cli.output import Printer
from gpunode.cli.saved_hosts import saved_targets
from gpunode.fleet import interrupts, saved_plans
from gpunode.fleet.pool import Pool
from gpunode.fleet.runner import Runner, Target
from gpunode.fleet.session import Session, settings_from
from gpunode.model.settings import KEYS
from gpunode.report.style import source_arguments
from gpunode.transport.offline import TreeTransport

MOST_NODES_SHOWN = 3
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
root_option = click.option("--root", type=DIRECTORY, help="Work on this tree of files in place of a TARGET.")
snapshot_option = click.option(
    "--snapshot",
    type=click.Path(readable=False, path_type=Path),
    multiple=True,
    metavar="PATH...",
    help="Read these snapshots, or directories of them, in place of a TARGET.",
)


class TakesSnapshots(click.Command):
    """Lets `--snapshot *.json` work, though click gives an option a fixed number of values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--snapshot"] and not word.startswith("-"):
                spread.append("--snapshot")
            spread.append(word)
        return super().parse_args(ctx, spread)


def target_options(command: Command) -> Command:
    options = [
        click.argument("target", required=False, shell_complete=completion.files),
        click.option(
            "--limit", multiple=True, metavar="PATTERN", help="Only this group, or hosts that match."
        ),
        click.option(
            "--data",
            multiple=True,
            metavar="KEY=VALUE",
            help="A setting, such as gpu_count=8.",
            shell_complete=lambda _, __, start: completion.matching((f"{key}=" for key in KEYS), start),
        ),
        click.option("--sudo", is_flag=True, help="Become root with sudo."),
        click.option("--user", help="The SSH user."),
        click.option("--port", type=int, help="The SSH port."),
        click.option("--key", help="The SSH private key's file.", shell_complete=completion.files),
        json_option,
        debug_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _value(text: str) -> Any:
    """As pyinfra reads `--data`: a boolean, else JSON, else the text."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


@dataclass(frozen=True)
class Source:
    target: str | None
    limit: tuple[str, ...]
    data: tuple[str, ...]
    sudo: bool
    user: str | None
    port: int | None
    key: str | None
    root: Path | None = None
    snapshot: tuple[Path, ...] = ()
    nodes: tuple[str, ...] = ()  # Names of Nodes, to be reached through `@kubernetes/`.

    @property
    def _hosts(self) -> str | list[str] | None:
        return [f"@kubernetes/{node}" for node in self.nodes] or self.target

    def _data(self) -> dict[str, Any]:
        if bad := [place for place, pair in enumerate(self.data, 1) if "=" not in pair]:
            # Not quoted, since it may be a password.
            raise click.UsageError(f"--data takes KEY=VALUE, but --data option number {bad[0]} has no =")
        data = {key: _value(value) for key, _, value in (pair.partition("=") for pair in self.data)}
        login = {"_sudo": self.sudo, "ssh_user": self.user, "ssh_port": self.port, "ssh_key": self.key}
        return data | {key: value for key, value in login.items() if value}

    @contextlib.contextmanager
    def open(self, takes_saved_plan: bool = False) -> Iterator[Runner]:
        """Yield the runner for these hosts. Within the block, a signal lets their work clean up."""
        if sum(given is not None for given in (self._hosts, self.root, self.snapshot or None)) != 1:
            raise click.UsageError(
                "give one TARGET (inventory.py, host1,host2 or @local), or one option that replaces it, "
                "such as --root"
            )
        if self.limit and self._hosts is None:
            raise click.UsageError("--limit can be used only with a TARGET")
        printer = click.get_current_context().find_object(Printer)
        assert printer
        printer.style = replace(printer.style, source=self._arguments())
        with self._targets(self._data()) as (targets, pool), interrupts.raised_here():
            settings = {name: target.settings for name, target in targets.items() if target.settings}
            if not takes_saved_plan and any(own.plan for own in settings.values()):
                raise click.UsageError("gpu_plan can be used only with `apply`, or with `plan` without --out")
            saved_plans.check_hosts(settings, printer.progress)
            yield Runner(targets, pool, printer)

    def _arguments(self) -> tuple[str, ...]:
        options = {
            "--root": self.root,
            "--snapshot": self.snapshot,
            "--limit": self.limit,
            "--data": self.data,
        }
        login = {"--sudo": self.sudo, "--user": self.user, "--port": self.port, "--key": self.key}
        target = self.target
        if self.nodes:  # A longer list would not be read, and pyinfra cannot take it.
            target = (
                ",".join(self._hosts or ()) if len(self.nodes) <= MOST_NODES_SHOWN else "@kubernetes/NODE"
            )
        return source_arguments([target] if target else [], options | login)

    def _targets(
        self, data: dict[str, Any]
    ) -> contextlib.AbstractContextManager[tuple[Mapping[str, Target], Pool]]:
        if self._hosts is not None:
            monkey.patch_all()  # Before pyinfra is imported, as its own command does.
            from gpunode.fleet.inventory.open import live_targets

            return live_targets(self._hosts, self.limit, data)
        settings_from(data)  # A mistake in them is reported also if no snapshot can be read.
        settings_of = partial(saved_plans.settings_for, click.get_current_context(), data, data)
        if self.root:
            name = str(self.root)
            targets = {name: Target(Session(name, TreeTransport(self.root), settings_of(name)))}
        else:
            targets = saved_targets(self.snapshot, settings_of)
        return contextlib.nullcontext((targets, Pool()))
