"""The options that say which cluster, and which of its hosts."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import click
from pydantic import ValidationError

from gpunode.cli.output import Printer
from gpunode.cli.sources import Command, Source
from gpunode.cluster import local_tools
from gpunode.errors import HostError
from gpunode.fleet.session import Session
from gpunode.kube.api import Api
from gpunode.kube.choice import FLAG, SETTING, Choice
from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import ClusterError
from gpunode.model.settings import Settings
from gpunode.plan.plan import Plan
from gpunode.report.cluster.tools import UsedCluster
from gpunode.rules.cluster.model.hosts import ExaminedHost
from gpunode.rules.cluster.model.tool_targets import GPUNODE, ToolTarget, ViewWithTools
from gpunode.rules.cluster.model.view import ClusterView


def cluster_options(command: Command) -> Command:
    command = click.option("--context", help="The kubeconfig's context, in place of its current one.")(
        command
    )
    text = "This kubeconfig, in place of gpu_kubeconfig, $KUBECONFIG or ~/.kube/config."
    return click.option("--kubeconfig", metavar="FILE", type=click.Path(readable=False), help=text)(command)


def choose(kubeconfig: str | None, context: str | None, hosts: Mapping[str, Settings]) -> Choice:
    """The flags come first, then what the hosts' settings agree on."""
    meant = {
        (os.path.abspath(os.path.expanduser(one.kubeconfig)), context or one.kube_context): name
        for name, one in hosts.items()
        if one.kubeconfig
    }
    if kubeconfig is not None or not meant:
        return Choice(kubeconfig, context)
    if len(meant) > 1:
        first, second, *_ = meant.values()
        raise ClusterError(
            f"{first} and {second} differ in gpu_kubeconfig or gpu_kube_context: "
            "choose the hosts of one cluster with --limit, or give --kubeconfig"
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
        """From the values of `cluster_options`, `target_options` and `snapshot_option`."""
        has_hosts = any(source.get(key) for key in ("target", "snapshot", "limit"))
        if not has_hosts and any(pair.startswith("gpu_kube") for pair in source.get("data", ())):
            raise click.UsageError("with no TARGET, name the cluster with --kubeconfig and --context")
        return cls(kubeconfig, context, Source(**source) if has_hosts else None)

    @cached_property
    def _choice(self) -> Choice:
        return choose(self.kubeconfig, self.context, self._settings if self._plans else {})

    @cached_property
    def api(self) -> Api:
        """It says which cluster it is before its first request."""
        choice = self._choice

        def read() -> Context:
            context = choice.read()
            self._announce(UsedCluster.of(context))
            return context

        return Api.reading(read)

    def _announce(self, cluster: UsedCluster) -> None:
        command = click.get_current_context(silent=True)
        if output := command and command.find_object(Printer):
            output.extra["cluster"] = cluster.model_dump()
            if not self.looks_at_tools:  # Their table has it.
                output.progress(str(cluster))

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
        """The question about the tools rides on the snapshot's command, but its answer is no part of one."""
        send = session.reader.transport.request

        def with_tools(request: dict[str, Any]) -> dict[str, Any]:
            reply = send({**request, "kube_tools": session.name not in self._host_targets})
            if isinstance(seen := reply.get("kube_tools"), list):
                with contextlib.suppress(ValidationError, TypeError):
                    # A host has no say on where it is, or on what gpunode reaches.
                    ours = {"host": session.name, "knows_shell": False, "under_sudo": False}
                    sights = [ToolTarget.model_validate({**one, **ours}) for one in seen]
                    self._host_targets[session.name] = [one for one in sights if one.tool != GPUNODE]
            return reply

        if self.looks_at_tools and not self._is_this_account(session.name):
            session.reader.transport.request = with_tools  # type: ignore[method-assign]
        return session.examine()

    @property
    def hosts_with_unseen_tools(self) -> list[str]:
        return [
            name for name in self._plans if name not in self._host_targets and not self._is_this_account(name)
        ]

    def _is_this_account(self, host: str) -> bool:
        return host == "@local" and os.geteuid() == 0 and not (self.source and self.source.snapshot)

    def _sights(self) -> list[ToolTarget]:
        choice = self._choice
        file_by = "gpu_kubeconfig" if self.kubeconfig is None else "--kubeconfig"
        overrides = [file_by] * (choice.kubeconfig is not None) + [choice.chooser] * bool(choice.context)
        of_hosts = [one for name in self._plans for one in self._host_targets.get(name, [])]
        return [*local_tools.look(self.api, overrides), *of_hosts]

    @property
    def unread(self) -> dict[str, str]:
        """Why each of these hosts could not be read."""
        return {name: str(one) for name, one in self._plans.items() if isinstance(one, HostError)}

    @cached_property
    def hosts(self) -> list[ExaminedHost]:
        """A machine that runs kind nodes gives way to them."""
        found = []
        for name, plan in self._plans.items():
            if isinstance(plan, Plan):
                host = ExaminedHost(name, plan.host, plan.findings)
                found += [
                    ExaminedHost(key, one.host, one.findings, host) for key, one in plan.kind_nodes.items()
                ] or [host]
        return found

    @cached_property
    def view(self) -> ClusterView:
        if self.looks_at_tools:
            return ViewWithTools(self.api, self.hosts, self._sights)
        return ClusterView(self.api, self.hosts)
