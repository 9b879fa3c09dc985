"""pyinfra operations, for your own deploys. Each needs root, and looks after one part of a GPU node.

Like pyinfra's own, they look at the host when their turn comes, so they can follow the operations
that install the toolkit or the engine. An argument left unset is taken from the host's `gpu_` data.
"""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

from pyinfra.api import FunctionCommand, operation
from pyinfra.context import ctx_host

from gpunode.fleet import planners, under_pyinfra
from gpunode.fleet.plugin.printing import printer_of
from gpunode.fleet.under_pyinfra import apply_command, checked_settings, fail_command
from gpunode.rules.registry import host_rules
from gpunode.rules.rule import Part

__all__ = ["device_nodes", "nvidia_runtime", "toolkit_config", "verified"]

Commands = Generator[FunctionCommand, None, None]


def _converge(part: Part, **settings: object) -> Commands:
    host = ctx_host.get()
    under_pyinfra.refuse_saved_plan(host, "an operation")
    scope = [rule.id for rule in host_rules().values() if part in rule.parts]
    report, job = under_pyinfra.plan(host, checked_settings(host, **settings), planners.for_repair, scope)
    if report.findings:
        printer_of(host.state).add(report, "plan")
    if job:
        yield apply_command(job)
    elif report.is_bad:
        yield fail_command(report)
    else:
        host.noop(report.message or "already as wanted")


@operation()
def toolkit_config(
    device_list_strategy: str | None = None, config: Mapping[str, Any] | None = None
) -> Commands:
    """Write the toolkit's `config.toml`, as under `gpu_device_list_strategy` and `gpu_toolkit_config`."""
    yield from _converge("toolkit", gpu_device_list_strategy=device_list_strategy, gpu_toolkit_config=config)


@operation()
def nvidia_runtime(runtimes: Sequence[str] | None = None, default: bool | None = None) -> Commands:
    """Set up the nvidia handlers and CDI specs, as under `gpu_runtimes` and `gpu_default_runtime`."""
    yield from _converge("runtime", gpu_runtimes=runtimes, gpu_default_runtime=default)


@operation()
def device_nodes(mode: str | None = None) -> Commands:
    """Make the nodes in `/dev` and their links in `/dev/char`, as under `gpu_device_nodes`."""
    yield from _converge("devices", gpu_device_nodes=mode)


@operation()
def verified(count: int | None = None) -> Commands:
    """Fail the host unless NVML works on it and inside a container. A pass counts as no change."""
    host = ctx_host.get()
    settings = checked_settings(host, gpu_count=count)
    if not host.state.is_executing:
        host.log("Nothing is verified yet, because verifying starts a container and a plan starts none.")
        return
    report = under_pyinfra.verify(host, settings)
    printer_of(host.state).add(report, "check")
    if report.is_bad:
        yield fail_command(report)
