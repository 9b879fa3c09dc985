"""`gpunode` itself, which imports a subcommand only to run or complete it."""

import importlib
import logging

import click

# Each command's module in this package, and its line in `gpunode --help`.
COMMANDS = {
    "apply": ("commands", "Plan, confirm, apply in waves, and verify."),
    "bootstrap": ("commands", "Take a bare OS to a verified GPU node."),
    "cluster": ("cluster.group", "Check and set up the Kubernetes side."),
    "doctor": ("commands", "Name what is wrong, worst first."),
    "explain": ("explain", "Name the likely causes of an error."),
    "history": ("history", "List what each run changed."),
    "init": ("init", "Write a starter inventory and deploys."),
    "plan": ("commands", "Show the findings, the diff and the restarts."),
    "revert": ("revert", "Undo the latest run, or the one with an id."),
    "snapshot": ("commands", "Write a masked snapshot of each host."),
    "uninstall": ("commands", "Remove all that gpunode put on the hosts, apart from packages."),
    "verify": ("commands", "Check NVML on the host and inside a container."),
    "watch": ("watch", "Check this host again and again, and publish the result."),
}


class _Lazy(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"gpunode.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


def _log_everything(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    if is_given:
        # Only our own log: a library's may hold a token.
        logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
        logging.getLogger("gpunode").setLevel(logging.DEBUG)


debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_log_everything,
    help="Log each login and request to stderr.",
)


@click.group(
    cls=_Lazy,
    commands=[click.Command(name) for name in COMMANDS],  # Names alone, for click's "Did you mean".
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="gpunode", message="%(prog)s %(version)s")
@debug_option
@click.pass_context
def gpunode(context: click.Context) -> None:
    """Bring NVIDIA GPU hosts to a correct state, and prove it.

    TARGET is what pyinfra takes (an inventory.py, host1,host2 or @local), or an Ansible inventory.

    \b
    Exit codes:
      0    healthy, or done
      2    errors found, changes pending, or errors left after an apply
      1    could not do the job
      130  interrupted
    """
    context.obj = context.obj()  # The printer, which `--help` and `--version` do not import.
