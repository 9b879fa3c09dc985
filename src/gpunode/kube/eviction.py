"""Emptying a cordoned Node through the eviction API."""

import re
import time
from collections.abc import Callable

from gpunode.kube import retries
from gpunode.kube.api import Api
from gpunode.kube.errors import (
    CONFLICT,
    NOT_FOUND,
    TOO_MANY_REQUESTS,
    RefusedError,
    TwoBudgetsError,
    UnavailableError,
)
from gpunode.kube.nodes import ClusterError, parse_node
from gpunode.kube.objects import Object
from gpunode.kube.pods import Pod, blockers, listed, parse_pod

POLL_SECONDS = 2.0
GONE_OR_REPLACED = (NOT_FOUND, CONFLICT)

_TERMINATING = "still terminating"
# How KubeVirt holds a virtual machine that can migrate: by its webhook, or in older releases by a budget.
_HELD_TO_MIGRATE = re.compile("triggered evacuation|disruption budget")

Waits = dict[Pod, str]  # The pods that hold a drain up, each with its reason.


def pods_on(api: Api, node: str) -> list[Pod]:
    return [parse_pod(pod) for pod in api.items("pods", fieldSelector=f"spec.nodeName={node}")]


def _delete_options(pod: Pod, dry_run: bool) -> Object:
    """Return options that pin the pod's uid, since a StatefulSet reuses names, perhaps on another Node."""
    return {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []}


def _query(dry_run: bool) -> dict[str, str]:
    """Return the query for a dry run. Admission webhooks see only this flag, and some act on an eviction."""
    return {"dryRun": "All"} if dry_run else {}


def evict(api: Api, pod: Pod, dry_run: bool, **query: str) -> None:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": _delete_options(pod, dry_run),
    }
    api.request("create", "pods/eviction", pod.name, pod.namespace, eviction, _query(dry_run) | query)


def delete(api: Api, pod: Pod, dry_run: bool) -> None:
    """Delete the pod, regardless of disruption budgets."""
    api.request("delete", "pods", pod.name, pod.namespace, _delete_options(pod, dry_run), _query(dry_run))


class Evictions:
    """The evictions of one drain, with a record of which the server accepted."""

    def __init__(self, api: Api, node: str, log: Callable[[str], None]) -> None:
        self._api = api
        self._node = node
        self._log = log
        self._logged: set[str] = set()
        self._dry_run_uids: set[str] = set()
        self._accepted: dict[str, Pod] = {}
        self._unanswered: dict[str, Pod] = {}

    @property
    def evicted(self) -> list[str]:
        return list(dict.fromkeys(map(str, self._accepted.values())))

    @property
    def perhaps_evicted(self) -> list[str]:
        """Pods whose eviction was sent and never answered."""
        return list(map(str, self._unanswered.values()))

    def empty_node(self, deadline: float) -> None:
        """Evict the Node's pods, but only once a dry run lets them all go: an eviction cannot be undone."""
        self._repeat(self._dry_run, deadline)
        if self._dry_run_uids and time.monotonic() >= deadline:
            raise ClusterError("the drain timed out before the first eviction")
        self._repeat(self._evict, deadline)

    def _repeat(self, attempt: Callable[[list[Pod]], Waits], deadline: float) -> None:
        waits: Waits = {}
        while True:
            outage = []
            try:
                with retries.until(deadline):
                    waits = attempt(self._pods_to_go())
                if not waits:
                    return
            except UnavailableError as error:
                outage = [str(error)]
                self._log_once(f"waiting: {error}")
            reasons = {why: listed(pod for pod in waits if waits[pod] == why) for why in waits.values()}
            if time.monotonic() >= deadline:
                held = [f"{pods}: {reason}" for reason, pods in reasons.items()]
                raise ClusterError(f"the drain timed out waiting for {'; '.join(held + outage)}")
            for reason, pods in reasons.items():
                self._log_once(f"waiting for {pods}: {reason}", key=reason)
            time.sleep(max(0, min(POLL_SECONDS, deadline - time.monotonic())))

    def _pods_to_go(self) -> list[Pod]:
        if not parse_node(self._api.get("nodes", self._node)).is_cordoned:
            raise ClusterError("someone uncordoned the Node during the drain")
        pods = pods_on(self._api, self._node)
        untouched = {pod.uid for pod in pods if not pod.is_terminating}
        self._accepted.update({uid: pod for uid, pod in self._unanswered.items() if uid not in untouched})
        self._unanswered.clear()
        if found := blockers(pods):
            raise ClusterError(" ".join(found))
        return [pod for pod in pods if pod.uid in self._accepted or not (pod.stays or self._came_back(pod))]

    def _came_back(self, pod: Pod) -> bool:
        """Return whether the pod is a replacement that tolerates the cordon. Evicting it brings another."""
        came_back = (
            pod.tolerates_cordon
            and pod.uid not in self._dry_run_uids
            and any(pod.controller_uid == evicted.controller_uid for evicted in self._accepted.values())
        )
        if came_back:
            self._log_once(f"not evicting {pod}, because it replaces an evicted pod and tolerates the cordon")
        return came_back

    def _dry_run(self, pods: list[Pod]) -> Waits:
        self._dry_run_uids = {pod.uid for pod in pods}
        # A pod that is stuck now would make the drain time out after the others had gone.
        waits = {pod: _TERMINATING for pod in pods if pod.is_overdue}
        for pod in pods:
            if not pod.is_terminating and (reason := self._ask(pod, dry_run=True)):
                waits[pod] = reason
        return waits | self._migrate(waits)

    def _migrate(self, waits: Waits) -> Waits:
        """Ask KubeVirt to move its virtual machines away, once nothing else holds the drain up.

        Only a real eviction starts a migration. It is refused as its dry run was, so it stops nothing.
        """
        machines = [pod for pod in waits if pod.is_virtual_machine and _HELD_TO_MIGRATE.search(waits[pod])]
        uids = {pod.uid for pod in machines}
        # The pod of a hot-plugged disk belongs to its machine's pod, and leaves with it.
        if any(pod.uid not in uids and pod.controller_uid not in uids for pod in waits):
            return {}
        return {
            pod: f"KubeVirt was asked to migrate it, and it has not left yet ({reason})"
            for pod in machines
            if (reason := self._ask(pod, dry_run=False))
        }

    def _evict(self, pods: list[Pod]) -> Waits:
        waits = dict.fromkeys(pods, _TERMINATING)
        due = [pod for pod in pods if not pod.is_terminating and pod.uid not in self._accepted]
        try:
            for pod in due:
                if reason := self._ask(pod, dry_run=False):
                    waits[pod] = reason
        finally:
            if gone := [pod for pod in due if pod.uid in self._accepted]:
                self._log(f"evicted {listed(gone)}")
        return waits

    def _ask(self, pod: Pod, dry_run: bool) -> str | None:
        """Request the pod's eviction. Return why it must wait, or None if it was accepted."""
        if not dry_run:
            self._unanswered[pod.uid] = pod
        try:
            evict(self._api, pod, dry_run)
        except TwoBudgetsError:
            self._unanswered.pop(pod.uid, None)
            raise ClusterError(
                f"more than one PodDisruptionBudget selects the pod {pod}, so Kubernetes refuses to evict "
                f"it. List the budgets with `kubectl get pdb --namespace {pod.namespace}`"
            ) from None
        except RefusedError as refusal:
            self._unanswered.pop(pod.uid, None)
            if reason := _reason_to_wait(refusal):
                return reason
            raise ClusterError(f"cannot evict {pod}: {refusal}") from None
        if not dry_run:
            self._accepted[pod.uid] = self._unanswered.pop(pod.uid)
        return None

    def _log_once(self, line: str, key: str | None = None) -> None:
        if (key or line) not in self._logged:
            self._logged.add(key or line)
            self._log(line)


def _reason_to_wait(refusal: RefusedError) -> str | None:
    if refusal.code == TOO_MANY_REQUESTS:
        return refusal.causes.get("DisruptionBudget", str(refusal)).rstrip(".")
    if refusal.code in GONE_OR_REPLACED:  # The next listing shows which.
        return "the pod changed after gpunode listed it"
    return refusal.causes.get("NamespaceTerminating")
