"""Snapshot, plan, apply, revert and verify for one host, whichever way it is reached."""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from gpunode.errors import HostError, RefusalError
from gpunode.fleet.drain import Drain
from gpunode.fleet.host_reader import HostReader, snapshot_in
from gpunode.fleet.node_cache import NodeCache, node_cache_of
from gpunode.formats import run_id
from gpunode.kube.nodes import ClusterError
from gpunode.model import kind
from gpunode.model.host_state import HostState
from gpunode.model.settings import Settings, parse_settings
from gpunode.model.snapshot.journal import HistoryEntry
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.recognition import recognise_values
from gpunode.model.snapshot.workloads import Membership
from gpunode.onhost.failure import BUSY, REFUSED, ROLLED_BACK, UNFINISHED
from gpunode.onhost.protocol import Reply
from gpunode.plan import after_load, lasting, rehearsing, replan, request, staleness, suggestions
from gpunode.plan.bootstrap.installer import Installer
from gpunode.plan.losses import careful_plan
from gpunode.plan.merge import blocked, installs_toolkit, make_plan
from gpunode.plan.plan import Plan
from gpunode.plan.revert import latest_run
from gpunode.plan.revert.plan import plan_revert, unread_kind_node
from gpunode.report import build
from gpunode.report.model import HostReport, Outcome
from gpunode.rules.diagnose import diagnose
from gpunode.rules.registry import host_rules
from gpunode.transport.base import Transport

OUTCOMES: dict[str, Outcome] = {
    REFUSED: "refused",
    BUSY: "refused",
    ROLLED_BACK: "rolled-back",
    UNFINISHED: "unfinished",
}

T = TypeVar("T")


def settings_from(data: Mapping[str, Any]) -> Settings:
    return parse_settings(data, host_rules())


def plan_from(
    snapshot: Snapshot, settings: Settings, scope: Collection[str] | None = None, in_kind_node: bool = False
) -> Plan:
    """Return the plan for a snapshot. Findings of rules outside `scope` are neither fixed nor reported."""
    recognise_values(snapshot, settings)
    host = HostState(snapshot, settings)
    diagnosis = diagnose(host, scope, in_kind_node)
    plan = careful_plan(host, replan.replan_until_stable(host, diagnosis.findings, scope, in_kind_node))
    plan.not_checked = diagnosis.not_checked
    plan.add([*after_load.notices(plan), *lasting.notices(plan)])
    inside = kind.settings_inside(settings)
    plan.kind_nodes = {
        node.name: plan_from(node.snapshot, inside, scope, in_kind_node=True)
        for node in kind.nodes(host)
        if node.snapshot
    }
    suggestions.make_whole(plan)
    return plan


class Session:
    """The work on one host. A method raises `HostError` if the host cannot be read; `apply` reports that."""

    def __init__(self, name: str, transport: Transport, settings: Settings) -> None:
        self.settings = settings
        self.reader = HostReader(name, transport, with_kind_nodes=kind.is_in_scope(settings))
        self.scope: Collection[str] | None = None
        self.log: Callable[[str], None] = lambda text: None
        self.node_cache: NodeCache | None = None
        if (settings.kubeconfig and transport.is_live) or transport.node:
            self.node_cache = node_cache_of(settings.kubeconfig, settings.kube_context)
        self.show: Callable[[HostReport], None] = lambda report: None  # For a plan made on the way.
        self.installer: Installer | None = None
        # Keeps other runs off the host for longer than one transaction, which locks it by itself.
        self.locked: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        self.why_no_packages: str | None = None
        self.run_id = run_id.new()  # A rollout gives all its hosts the same.
        self.latest: latest_run.Choice | None = None  # Among all the hosts of a revert.
        self._drained_as: Membership | None = None

    @property
    def name(self) -> str:
        return self.reader.name

    def _plan(self, reply: Reply, revert: str | None = None) -> Plan:
        return self._evaluate(reply, lambda snapshot: self.plan_of(snapshot, revert), revert)

    def read(self, evaluate: Callable[[Snapshot], T]) -> T:
        """Read the host, and return what `evaluate` makes of its snapshot."""
        return self._evaluate(self.reader.ask(), evaluate)

    def _evaluate(self, reply: Reply, evaluate: Callable[[Snapshot], T], revert: str | None = None) -> T:
        # A part of the job cannot be checked by a container, which needs all the parts.
        return self.reader.evaluate(reply, evaluate, keep_checks=self.scope is None, revert=revert)

    def plan_of(self, snapshot: Snapshot, revert: str | None = None, for_a_drain: bool = False) -> Plan:
        # Only the cluster can say which Node this is; a host's own word is not taken.
        membership = self._drained_as or (
            self.node_cache.membership(snapshot, for_a_drain, self.reader.transport.node)
            if self.node_cache
            else None
        )
        error = self.reader.transport.default_runtime_error()
        snapshot = snapshot.model_copy(update={"cluster": membership, "default_runtime_error": error})

        def plan_with(settings: Settings) -> Plan:
            if revert:
                return plan_revert(snapshot, settings, self.latest)
            return plan_from(snapshot, settings, self.scope)

        plan = rehearsing.rehearsed(snapshot, self.settings, plan_with)
        if plan.packages and self.why_no_packages:
            plan = _without_packages(plan, self.why_no_packages)
        return self.plan_of(snapshot, revert, for_a_drain=True) if plan.drains and not for_a_drain else plan

    def hold_cordon(self, drained: Plan | None) -> None:
        """Tell the session that the caller keeps the Node drained, or with None, that it no longer does.

        Meanwhile no plan drains the Node again or lifts its cordon. Nor is the cluster asked, whose Node
        lags behind a reboot.
        """
        cluster = drained.host.snapshot.cluster if drained else None
        self._drained_as = cluster and cluster.model_copy(update={"has_our_cordon": False})

    def plan(self) -> Plan:
        return self._plan(self.reader.ask())

    def glance(self) -> Plan:
        """Return a plan whose restarts are not rehearsed, for a caller that only asks how the host is."""
        return self.read(lambda snapshot: self.plan_of(snapshot.model_copy(update={"rehearsals": {}})))

    def examine(self) -> Plan:
        """Return a plan from a snapshot that includes the checks that take seconds."""
        self.reader.deep = True
        return self.plan()

    def last_runs(self) -> list[latest_run.LastRun]:
        """Read what this host adds to the choice of the latest run. Only a plain revert needs that."""
        if self.settings.revert != "last":
            return []
        asked = time.time()

        def evaluate(snapshot: Snapshot) -> list[latest_run.LastRun]:
            answered = time.time()
            if reason := unread_kind_node(HostState(snapshot, self.settings)):
                raise HostError(reason)
            return latest_run.last_runs(snapshot, asked, answered)

        return self._evaluate(self.reader.ask(revert="last"), evaluate, "last")

    def entries_of(self, run: str) -> list[HistoryEntry]:
        """Read what a run has left in the histories of this host and its kind nodes."""
        return [entry for history in self.reader.histories() for entry in history.entries if entry.id == run]

    def plan_revert(self) -> Plan:
        return self._plan(self.reader.ask(revert=self.settings.revert), self.settings.revert)

    def _plan_again(self, plan: Plan) -> Plan:
        revert = self.settings.revert if plan.is_revert else None
        return self._plan(self.reader.ask(**self.reader.with_rehearsal(revert)), revert)

    def renew(self, shown: Plan) -> Plan:
        """Plan again, since earlier waves may have moved pods here. Raise `RefusalError` on other work."""
        if self.node_cache and (shown.drains or shown.uncordons):
            self.node_cache.forget()
        fresh = self._plan_again(shown)
        reason = staleness.reason(shown, fresh)
        if not reason and fresh.uncordons != shown.uncordons and not (fresh.uncordons and shown.drains):
            reason = "the cordon on its Node has changed since the plan was made. Run again."
        if reason:
            raise RefusalError(reason)
        for disruption in fresh.disruptions:
            if disruption not in shown.disruptions:
                self.log(f"new disruption since the plan was made: {disruption}")
        return fresh

    def apply(self, plan: Plan, blocker: Callable[[], str | None] = lambda: None) -> HostReport:
        """Apply the plan, and return the report. `blocker` is asked after a drain, which is slow."""
        if plan.is_empty:
            return build.planned(self.name, plan)
        drain = Drain(None if self._drained_as else self.node_cache, plan, self.log)
        try:
            drain.begin()
        except ClusterError as error:
            return build.not_changed(self.name, plan, str(error))
        reply = (self._refusal_after_drain(plan, blocker) if plan.drains else None) or self._change(plan)
        drain.end(bool(reply.get("applied")), reply.get("outcome"))
        return drain.add_to(self._report(plan, reply))

    def _refusal_after_drain(self, plan: Plan, blocker: Callable[[], str | None]) -> Reply | None:
        outcome = REFUSED
        try:
            reason = blocker()
            fresh = self._plan_again(plan)
            reason = reason or staleness.reason(plan, fresh)
            outcome = BUSY if fresh.host.snapshot.journal.at_work else REFUSED
        except HostError as error:
            reason = str(error)
        return {"failure": f"{build.NOT_CHANGED} {reason}", "outcome": outcome} if reason else None

    def _change(self, plan: Plan) -> Reply:
        if not plan.changes_anything:
            return {"applied": True}
        try:
            return self.reader.ask(**request.for_change(plan, self.run_id))
        except HostError as error:
            return {"failure": str(error)}

    def _report(self, plan: Plan, reply: Reply) -> HostReport:
        if not reply.get("applied"):
            outcome = OUTCOMES.get(str(reply.get("outcome")), "unknown")
            return build.not_applied(self.name, plan, str(reply.get("failure")), outcome)
        if plan.is_revert:
            return build.reverted(self.name, plan, _owes_reload(reply))
        try:
            afterwards = self._plan(reply) if plan.changes_anything else self.plan()
            report = build.applied(self.name, plan, afterwards)
        except HostError as error:
            message = f"The change was made, but the host could not be read afterwards: {error}"
            report = build.not_applied(self.name, plan, message, "unfinished")
            return report.model_copy(update={"applied": True})
        return report if self.scope is None else report.model_copy(update={"verification": []})

    def verify(self) -> HostReport:
        """Start the test containers, and report whether the host works."""
        plan = self.examine()
        if checks := request.for_verification(plan):
            plan = self._plan(self.reader.ask(follows_at_once=True, **checks))
        return build.verified(self.name, plan)


def _without_packages(plan: Plan, reason: str) -> Plan:
    findings = [blocked(found, reason) if installs_toolkit(found) else found for found in plan.findings]
    rest = make_plan(plan.host, findings)
    rest.not_checked, rest.kind_nodes = plan.not_checked, plan.kind_nodes
    rest.update(given_up=plan.changes.given_up)
    return rest


def _owes_reload(reply: Reply) -> bool:
    try:
        return snapshot_in(reply).owes_reload
    except HostError:
        return False
