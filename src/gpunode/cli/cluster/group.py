"""The `gpunode cluster` group, which loads a subcommand only when it is needed."""

import importlib
import pkgutil

import click

from gpunode.cli.cluster import commands


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_LazyGroup)
@click.pass_context
def cluster(context: click.Context) -> None:
    """Check and set up a Kubernetes cluster so that its pods get their GPUs.

    These commands use the same cluster as kubectl, unless you pass --kubeconfig or --context.
    """
    context.obj.command = f"cluster {context.invoked_subcommand}"
