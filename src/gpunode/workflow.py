"""Snapshot, plan, apply, revert and verify for one host, whichever way it is reached."""

import dataclasses
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any

from gpunode.channels import Channel
from gpunode.cluster.nodes import ClusterError
from gpunode.errors import HostError
from gpunode.membership import Roster, roster_of
from gpunode.onhost.failure import BUSY, REFUSED, ROLLED_BACK, UNFINISHED
from gpunode.plan import orders
from gpunode.plan.plan import Plan, make_plan
from gpunode.plan.revert import plan_revert
from gpunode.report import build
from gpunode.report.model import HostReport, Outcome
from gpunode.rules.diagnose import all_rules, diagnose
from gpunode.runtimes import devices, kubernetes, toolkit
from gpunode.runtimes.node import Node
from gpunode.runtimes.registry import ENGINES
from gpunode.settings import Settings, parse_settings
from gpunode.snapshot.model import Snapshot, load_snapshot
from gpunode.snapshot.reads import NotLookedAtError, Path, Reads

READS = (toolkit.READS, devices.READS, kubernetes.READS, *(engine.reads for engine in ENGINES))
MAX_READS = 20
OUTCOMES: dict[str, Outcome] = {
    REFUSED: "refused",
    BUSY: "refused",
    ROLLED_BACK: "rolled-back",
    UNFINISHED: "unfinished",
}

Reply = dict[str, Any]


def settings_from(data: Mapping[str, Any]) -> Settings:
    return parse_settings(data, all_rules())


def plan_from(snapshot: Snapshot, settings: Settings, scope: Collection[str] | None = None) -> Plan:
    """Findings of rules outside `scope` are neither cured nor reported."""
    node = Node(snapshot, settings)
    return make_plan(node, [finding for finding in diagnose(node) if scope is None or finding.rule in scope])


class Session:
    """Raises `HostError` where the host cannot be read; `apply` puts that in its report."""

    def __init__(self, name: str, channel: Channel, settings: Settings, offline: bool = False) -> None:
        self.name, self.channel, self.settings = name, channel, settings
        self.scope: Collection[str] | None = None
        self.log: Callable[[str], None] = lambda text: None
        self.roster: Roster | None = None
        if settings.kubeconfig and not offline:
            self.roster = roster_of(settings.kubeconfig, settings.kube_context)
        self._extra_paths: list[Path] = []

    def _ask(self, **request: Any) -> Reply:
        extra = Reads(paths=tuple(self._extra_paths), leads=toolkit.READS.leads)
        return self.channel({"reads": [dataclasses.asdict(reads) for reads in (*READS, extra)], **request})

    def _plan(self, reply: Reply, revert: str | None = None) -> Plan:
        """Reads again for each path that only parsing reveals."""
        seen = _snapshot(reply)
        # A part of the job cannot be judged by a container, which needs all the parts.
        containers = seen.containers if self.scope is None else []
        for _ in range(MAX_READS):
            snapshot = seen.model_copy(update={"host": self.name, "containers": containers})
            try:
                plan = self._plan_with_cluster(snapshot, revert, for_a_drain=False)
                return self._plan_with_cluster(snapshot, revert, for_a_drain=True) if plan.drains else plan
            except NotLookedAtError as gap:
                if gap.wanted in self._extra_paths:
                    raise HostError(f"{gap.wanted[1]!r} is not a path that can be read") from None
                self._extra_paths.append(gap.wanted)
                seen = _snapshot(self._ask(revert=revert))
            except HostError:
                raise
            except Exception as error:
                # Whatever one host's files provoke must not end the planning of the others.
                where = traceback.extract_tb(error.__traceback__)[-1]
                raise HostError(
                    f"a bug in gpunode: {error!r} in {where.name}, line {where.lineno}"
                ) from error
        raise HostError(f"its files still name more files after {MAX_READS} reads")

    def _plan_with_cluster(self, snapshot: Snapshot, revert: str | None, for_a_drain: bool) -> Plan:
        # Never a host's own word for it.
        membership = self.roster.membership(snapshot, for_a_drain) if self.roster else None
        snapshot = snapshot.model_copy(update={"cluster": membership})
        return (
            plan_revert(snapshot, self.settings) if revert else plan_from(snapshot, self.settings, self.scope)
        )

    def plan(self) -> Plan:
        return self._plan(self._ask())

    def plan_revert(self) -> Plan:
        return self._plan(self._ask(revert=self.settings.revert), self.settings.revert)

    def apply(self, plan: Plan) -> HostReport:
        if plan.is_empty:
            return build.planned(self.name, plan)
        try:
            if plan.drains and self.roster:
                self.roster.cluster.drain(plan.node_name, self.settings.drain_timeout, self.log)
        except ClusterError as error:
            return build.not_applied(self.name, plan, f"The host was not changed: {error}", "refused")
        try:
            reply = self._ask(plan=orders.transaction(plan)) if plan.changes_host else {"applied": True}
        except HostError as error:
            reply = {"failure": str(error)}
        cordon_trouble = self._lift_cordon(plan, reply)
        report = self._report(plan, reply)
        if cordon_trouble:
            message = "\n".join(filter(None, [report.message, cordon_trouble]))
            outcome = report.outcome or "unfinished"
            report = report.model_copy(update={"status": "failed", "message": message, "outcome": outcome})
        return report

    def _lift_cordon(self, plan: Plan, reply: Reply) -> str | None:
        """Returns why it stays."""
        if not self.roster or not (plan.drains or plan.uncordons):
            return None
        stays = f"Node {plan.node_name} stays cordoned"
        is_as_before = (
            reply.get("outcome") in (REFUSED, ROLLED_BACK) and not plan.node.snapshot.journal.unfinished
        )
        try:
            if not reply.get("applied") and not is_as_before:
                return f"{stays} until a run finds this host at rest and working."
            if self.roster.cluster.uncordon(plan.node_name):
                self.log(f"uncordoned Node {plan.node_name}")
        except ClusterError as error:
            return f"{stays}: {error}. The next run lifts it."
        finally:
            self.roster.forget()
        return None

    def _report(self, plan: Plan, reply: Reply) -> HostReport:
        if not reply.get("applied"):
            outcome = OUTCOMES.get(str(reply.get("outcome")), "unknown")
            return build.not_applied(self.name, plan, str(reply.get("failure")), outcome)
        if plan.is_revert:
            return build.reverted(self.name, plan, _owes_reload(reply))
        try:
            report = build.applied(self.name, plan, self._plan(reply) if plan.changes_host else self.plan())
        except HostError as error:
            message = f"The change was made, but the host could not be read afterwards: {error}"
            return build.not_applied(self.name, plan, message, "unfinished").model_copy(
                update={"applied": True}
            )
        return report if self.scope is None else report.model_copy(update={"verification": []})

    def verify(self) -> HostReport:
        plan = self.plan()
        if plan.node.has_gpus and (checks := orders.container_checks(plan.node, {})):
            plan = self._plan(self._ask(container_checks=checks))
        return build.verified(self.name, plan)


def _snapshot(reply: Reply) -> Snapshot:
    if "failure" in reply:
        raise HostError(str(reply["failure"]))
    return load_snapshot(reply.get("snapshot"))


def _owes_reload(reply: Reply) -> bool:
    try:
        return _snapshot(reply).owes_reload
    except HostError:
        return False
