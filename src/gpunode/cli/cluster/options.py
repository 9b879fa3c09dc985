"""The options that the subcommands share, and the cluster and hosts that they name."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import click
from pydantic import ValidationError

from gpunode.cli.options import Command
from gpunode.cli.output import Printer
from gpunode.cli.sources import Source
from gpunode.cluster import local_tools
from gpunode.errors import HostError
from gpunode.fleet.session import Session
from gpunode.kube.api import Api
from gpunode.kube.choice import FLAG, SETTING, Choice
from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import ClusterError
from gpunode.model.settings import MOST_REPLICAS, Settings
from gpunode.plan.plan import Plan
from gpunode.report.cluster.tools import UsedCluster
from gpunode.rules.cluster.model.hosts import ExaminedHost
from gpunode.rules.cluster.model.tool_targets import GPUNODE, ToolTarget
from gpunode.rules.cluster.model.view import ClusterView

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_LONGEST = 24 * 3600

namespace_option = click.option("-n", "--namespace", help="Use this namespace instead of the context's.")
time_slicing_option = click.option(
    "--time-slicing",
    type=click.IntRange(1, MOST_REPLICAS),
    metavar="N",
    help="Let N pods share each GPU, where gpu_time_slicing sets no other number. 1 turns sharing off.",
)


def duration(text: str | int) -> int:
    """Parse a time such as 90s or 10m into seconds. click turns the ValueError into a usage error."""
    parts = re.fullmatch(r"([0-9]{1,9})([smh]?)", str(text))
    if not parts or not 0 < int(parts[1]) * _UNITS[parts[2]] <= _LONGEST:
        raise ValueError(f"{text!r} is not a time from 1s to 24h, such as 90, 90s or 10m")
    return int(parts[1]) * _UNITS[parts[2]]


def cluster_options(command: Command) -> Command:
    text = "Use this kubeconfig context instead of the current one."
    command = click.option("--context", help=text)(command)
    text = "Use this kubeconfig instead of gpu_kubeconfig, $KUBECONFIG or ~/.kube/config."
    return click.option("--kubeconfig", metavar="FILE", type=click.Path(readable=False), help=text)(command)


def choose(kubeconfig: str | None, context: str | None, hosts: Mapping[str, Settings]) -> Choice:
    """Choose the cluster: by the flags first, and then by what the hosts' settings agree on."""
    meant = {
        (file and os.path.abspath(os.path.expanduser(file)), context or settings.kube_context): name
        for name, settings in hosts.items()
        if (file := settings.kubeconfig) or settings.kube_context
    }
    if kubeconfig is not None or not meant:
        return Choice(kubeconfig, context)
    if len(meant) > 1:
        first, second, *_ = meant.values()
        raise ClusterError(
            f"{first} and {second} have different values for gpu_kubeconfig or gpu_kube_context. "
            "Choose the hosts of one cluster with --limit, or pass --kubeconfig"
        )
    return Choice(*next(iter(meant)), FLAG if context else SETTING)


@dataclass
class ClusterContext:
    """What a subcommand works on. Nothing is read before it is asked for."""

    kubeconfig: str | None
    context: str | None
    source: Source | None
    looks_at_tools: bool = False  # Set before anything is read.
    _settings: dict[str, Settings] = field(default_factory=dict)
    _host_targets: dict[str, list[ToolTarget]] = field(default_factory=dict)

    @classmethod
    def of(cls, kubeconfig: str | None, context: str | None, **source: Any) -> "ClusterContext":
        """Build it from the values of `cluster_options`, `target_options` and `snapshot_option`."""
        has_hosts = any(source.get(key) for key in ("target", "snapshot", "limit", "nodes"))
        if not has_hosts and any(pair.startswith("gpu_kube") for pair in source.get("data", ())):
            raise click.UsageError(
                "gpu_kubeconfig and gpu_kube_context need a TARGET. "
                "Without one, name the cluster with --kubeconfig and --context"
            )
        if source.get("nodes") or str(source.get("target")).startswith("@kubernetes/"):
            # So that the commands that a report suggests for these hosts reach the same cluster.
            flags = {"gpu_kubeconfig": kubeconfig, "gpu_kube_context": context and json.dumps(context)}
            source["data"] += tuple(f"{key}={value}" for key, value in flags.items() if value)
        return cls(kubeconfig, context, Source(**source) if has_hosts else None)

    @cached_property
    def _choice(self) -> Choice:
        return choose(self.kubeconfig, self.context, self._settings if self._plans else {})

    @cached_property
    def api(self) -> Api:
        """The client of the cluster, which announces the cluster before its first request."""
        return Api(partial(self._read_and_announce, self._choice))

    def _read_and_announce(self, choice: Choice) -> Context:
        context, command = choice.read(), click.get_current_context(silent=True)
        if output := command and command.find_object(Printer):
            sources = list(map(str, context.sources))
            cluster = UsedCluster(server=context.address, context=context.name, kubeconfigs=sources)
            output.extra["cluster"] = cluster.model_dump()
            if not self.looks_at_tools:  # Their table has it.
                output.progress(str(cluster))
        return context

    @cached_property
    def _plans(self) -> dict[str, Plan | HostError]:
        if self.source is None:
            return {}
        with self.source.open() as runner:
            # Also of hosts that cannot be reached, or one that is down would change which cluster is meant.
            self._settings = {
                name: target.settings for name, target in runner.targets.items() if target.settings
            }
            return runner.each(self._examine)

    def _examine(self, session: Session) -> Plan:
        """Plan the host, and ask in the same request where its kubectl and Helm point."""
        session.reader.wants_kube_tools = self.looks_at_tools and not self._is_this_account(session.name)
        try:
            return session.examine()
        finally:
            if session.reader.kube_tools is not None:
                self._note_tools(session.name, session.reader.kube_tools)

    def _note_tools(self, host: str, tools: list[Any]) -> None:
        # A host has no say on where it is, or on what gpunode reaches.
        ours = {"host": host, "knows_shell": False, "under_sudo": False}
        with contextlib.suppress(ValidationError, TypeError):
            targets = [ToolTarget.model_validate({**tool, **ours}) for tool in tools]
            self._host_targets[host] = [target for target in targets if target.tool != GPUNODE]

    @property
    def hosts_with_unseen_tools(self) -> list[str]:
        return [
            name for name in self._plans if name not in self._host_targets and not self._is_this_account(name)
        ]

    def _is_this_account(self, host: str) -> bool:
        return host == "@local" and os.geteuid() == 0 and not (self.source and self.source.snapshot)

    def find_tool_targets(self) -> list[ToolTarget]:
        choice = self._choice
        file_by = "gpu_kubeconfig" if self.kubeconfig is None else "--kubeconfig"
        overrides = [] if choice.kubeconfig is None else [file_by]
        if choice.context:
            overrides.append(choice.chooser)
        of_hosts = [target for name in self._plans for target in self._host_targets.get(name, [])]
        return [*local_tools.find_tool_targets(self.api, overrides), *of_hosts]

    @property
    def unread(self) -> dict[str, str]:
        """Why each of these hosts could not be read."""
        return {name: str(plan) for name, plan in self._plans.items() if isinstance(plan, HostError)}

    @cached_property
    def hosts(self) -> list[ExaminedHost]:
        """The hosts that were read. A machine that runs kind nodes is replaced by those nodes."""
        found = []
        for name, plan in self._plans.items():
            if isinstance(plan, Plan):
                host = ExaminedHost(name, plan.host, plan.findings)
                found += [
                    ExaminedHost(key, node.host, node.findings, host) for key, node in plan.kind_nodes.items()
                ] or [host]
        return found

    @cached_property
    def view(self) -> ClusterView:
        return ClusterView(self.api, self.hosts)
