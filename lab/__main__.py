"""The lab's command line."""

import subprocess
import sys
from pathlib import Path

import click

from lab import SCENARIOS, LabError, Node, unavailable_reason
from lab.prepare import prepare as prepare_machine


@click.group()
@click.pass_context
def lab(context: click.Context) -> None:
    """Throwaway GPU nodes without a GPU."""
    if context.invoked_subcommand != "scenarios" and (reason := unavailable_reason()):
        raise LabError(reason)


@lab.command()
def scenarios() -> None:
    """List the scenarios."""
    click.echo("\n".join(SCENARIOS))


@lab.command()
def prepare() -> None:
    """Install and build what the lab needs."""
    prepare_machine()


@lab.command()
@click.argument("name")
@click.option("--scenario", required=True, type=click.Choice(list(SCENARIOS)))
@click.option("--overlay", type=click.Path(path_type=Path), help="A tree of files to lay over the node last.")
@click.option("--repositories", is_flag=True, help="Serve it the stand-in packages, as a bare node is.")
@click.option("--join", metavar="NAME", help="Make it a Node of that node's cluster, with no sshd.")
def up(name: str, scenario: str, overlay: Path | None, repositories: bool, join: str | None) -> None:
    """Boot a node and print the path of its pyinfra inventory."""
    node = Node.up(name, scenario, overlay, repositories=repositories, join=Node.get(join) if join else None)
    if node.kubeconfig.exists():
        click.echo(f"lab: the cluster's kubeconfig is {node.kubeconfig}", err=True)
    click.echo(node.inventory)


@lab.command()
@click.argument("name")
def kubeconfig(name: str) -> None:
    """Print the path of the kubeconfig of a node's cluster."""
    click.echo(Node.get(name).cluster.kubeconfig)


@lab.command()
@click.argument("name")
@click.argument("arguments", nargs=-1, required=True)
def kubectl(name: str, arguments: tuple[str, ...]) -> None:
    """Run kubectl on a node's cluster."""
    sys.exit(subprocess.call(Node.get(name).cluster.kubectl_command(*arguments)))


@lab.command()
@click.argument("name")
@click.argument("arguments", nargs=-1, required=True)
def helm(name: str, arguments: tuple[str, ...]) -> None:
    """Run Helm on a node's cluster."""
    sys.exit(subprocess.call(Node.get(name).cluster.helm_command(*arguments)))


@lab.command("gpunode-image")
@click.argument("name")
def gpunode_image(name: str) -> None:
    """Build the Containerfile, put the image on every Node of a cluster, and print its name."""
    click.echo(Node.get(name).cluster.load_gpunode_image())


@lab.command()
@click.argument("name")
@click.argument("image")
@click.option("--device-plugin", is_flag=True, help="Name the device plugin's image, not busybox.")
def image(name: str, image: str, device_plugin: bool) -> None:
    """Give one of the lab's images another name on every Node of a cluster."""
    Node.get(name).cluster.add_image(image, device_plugin)


@lab.command("api-server")
@click.argument("name")
@click.argument("action", type=click.Choice(["stop", "start"]))
def api_server(name: str, action: str) -> None:
    """Kill the API server of a node's cluster, or start it again."""
    cluster = Node.get(name).cluster
    if action == "stop":
        cluster.stop_api_server()
    else:
        cluster.start_api_server()


@lab.command("exec")
@click.argument("name")
@click.argument("command", nargs=-1, required=True)
def execute(name: str, command: tuple[str, ...]) -> None:
    """Run a command in a node, as root."""
    sys.exit(subprocess.call(Node.get(name).command(*command), umask=0o022))


@lab.command()
@click.argument("name")
@click.option("--handler", default="", help="The runtime handler, as a RuntimeClass would name it.")
@click.option("--env", multiple=True, metavar="K=V")
@click.option("--device", multiple=True, metavar="PATH")
@click.option("--mount", multiple=True, metavar="[SOURCE:]PATH", help="SOURCE is /dev/null unless given.")
@click.argument("command", nargs=-1, required=True)
def pod(
    name: str,
    handler: str,
    env: tuple[str, ...],
    device: tuple[str, ...],
    mount: tuple[str, ...],
    command: tuple[str, ...],
) -> None:
    """Run a pod through CRI."""
    variables = {key: value for key, _, value in (entry.partition("=") for entry in env)}
    done = Node.get(name).pod(*command, handler=handler, env=variables, devices=device, mounts=mount)
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    sys.exit(done.returncode)


@lab.command()
@click.argument("name")
def reboot(name: str) -> None:
    """Shut a node down and boot it."""
    Node.get(name).reboot()


@lab.command()
@click.argument("name")
def down(name: str) -> None:
    """Remove a node, or what is left of one."""
    Node(name).down()


if __name__ == "__main__":
    try:
        lab()
    except LabError as error:
        sys.exit(f"lab: {error}")
