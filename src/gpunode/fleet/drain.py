"""The drain before a host's change, and what becomes of its cordon afterwards."""

from collections.abc import Callable

from gpunode.fleet.node_cache import NodeCache
from gpunode.kube.nodes import ClusterError
from gpunode.kube.pods import listed
from gpunode.onhost.failure import REFUSED, ROLLED_BACK
from gpunode.plan.plan import Plan
from gpunode.report.model import HostReport


class Drain:
    """The drain and the uncordon around one plan. It does nothing for a plan that needs neither."""

    def __init__(self, node_cache: NodeCache | None, plan: Plan, log: Callable[[str], None]) -> None:
        self._node_cache, self._plan, self._log = node_cache, plan, log
        self._evicted: list[str] = []
        self._cordon_error: str | None = None

    def begin(self) -> None:
        """Drain the Node. On failure, raise `ClusterError` and leave the cordon as it was."""
        if self._node_cache and self._plan.drains:
            host = self._plan.host
            self._evicted = self._node_cache.cluster.drain(
                self._plan.node_name, host.settings.drain_timeout, self._log, host.snapshot.journal.revision
            )

    def end(self, applied: bool, outcome: object) -> None:
        """Lift the cordon, unless a failed change may have left the host unfit for pods."""
        plan, snapshot = self._plan, self._plan.host.snapshot
        if not self._node_cache or not (plan.drains or plan.uncordons):
            return
        stays = f"Node {plan.node_name} stays cordoned"
        is_kept_on_purpose = snapshot.cluster and snapshot.cluster.has_our_cordon and not plan.uncordons
        is_as_before = outcome in (REFUSED, ROLLED_BACK) and not snapshot.journal.unfinished
        try:
            if not applied and (is_kept_on_purpose or not is_as_before):
                self._cordon_error = (
                    f"{stays} until a later run finds that this host works and has no unfinished change."
                )
            elif self._node_cache.cluster.uncordon(plan.node_name):
                self._log(f"uncordoned Node {plan.node_name}")
        except ClusterError as error:
            self._cordon_error = f"{stays}: {error}. The next run will uncordon it."
        finally:
            self._node_cache.forget()

    def add_to(self, report: HostReport) -> HostReport:
        """Return the report, with the pods that were evicted in vain and any cordon that stays."""
        evicted = (
            f"These pods were already evicted: {listed(self._evicted)}."
            if self._evicted and report.outcome
            else None
        )
        message = "\n".join(filter(None, [report.message, evicted, self._cordon_error])) or None
        failure = {"status": "failed", "outcome": report.outcome or "unfinished"}
        return report.model_copy(update={"message": message, **(failure if self._cordon_error else {})})
