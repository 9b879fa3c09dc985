"""Restarting one pod, and following the one that takes its place.

A rollout would restart healthy replicas too, do nothing while paused or under OnDelete, and wait for ever
where the old pod holds the only GPU. So it is always the pod alone that goes.
"""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from gpunode.cluster.workloads import admission, needs, owners, room, state
from gpunode.cluster.workloads.lookups import found, pods_of, warnings_about
from gpunode.cluster.workloads.owners import NotComingBackError, Owner
from gpunode.cluster.workloads.state import uid_of
from gpunode.kube import eviction
from gpunode.kube.api import Api
from gpunode.kube.errors import TOO_MANY_REQUESTS, RefusedError, TwoBudgetsError, UnavailableError
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object, name_of
from gpunode.kube.pod_facts import has_ended, phase
from gpunode.kube.pods import parse_pod
from gpunode.rules.cluster.model.view import ClusterView

POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Restart:
    pod: Object
    owner: Owner
    containers: list[str]  # Those to check.
    is_eviction: bool
    notices: list[str]
    settled: set[str]  # The uids of the pods that cannot be its successor.


@dataclass(frozen=True)
class Arrival:
    pod: Object | None
    problem: str = ""  # Why it is not ready.


def plan(api: Api, pod: Object, container: str | None, ignores_budget: bool) -> Restart:
    """Changes nothing. Raises if the pod should be left alone."""
    owner = owners.owner_of(pod, partial(found, api))
    others = [one for one in pods_of(api, owner) if uid_of(one) != uid_of(pod)]
    _refuse_obstacles(pod, owner, others, is_eviction=True)
    containers = _containers(pod, container)
    notices = [*owners.consequences(pod, owner, others), *_remaining(api, pod, owner)]
    notices += [*admission.remaining(api, pod, owner), *needs.remaining(api, pod, owner)]
    if budget := _budgets_objection(api, pod):
        if not ignores_budget:
            raise NotComingBackError(pod, f"{budget}. To restart it all the same, pass --ignore-budget")
        _refuse_obstacles(pod, owner, others, is_eviction=False)
        _stop(api, pod, is_eviction=False, dry_run=True)
        notices.append(f"This overrides a disruption budget: {budget}.")
    # A pod that is waiting for a GPU may get the freed one, and so take this one's place.
    settled = {uid_of(pod), *(uid_of(one) for one in others if state.node_of(one))}
    return Restart(pod, owner, containers, not budget, notices, settled)


def _refuse_obstacles(pod: Object, owner: Owner, others: list[Object], is_eviction: bool) -> None:
    if obstacle := next(owners.obstacles(pod, owner, others, is_eviction), None):
        raise NotComingBackError(pod, obstacle)


def _containers(pod: Object, chosen: str | None) -> list[str]:
    names = [one["name"] for one in state.lasting_containers(pod["spec"])]
    if chosen is not None and chosen not in names:
        raise ClusterError(f"the pod {name_of(pod)} has no container {chosen}, only {', '.join(names)}")
    if containers := [chosen] if chosen else state.gpu_containers(pod["spec"]):
        return containers
    raise NotComingBackError(
        pod, "it asks for no GPU. If a container gets one some other way, name it with -c"
    )


def _remaining(api: Api, pod: Object, owner: Owner) -> Iterator[str]:
    """A user whose rights end at the namespace can still recover a pod."""
    runtime_class = owner.controller["spec"]["template"]["spec"].get("runtimeClassName")
    try:
        if runtime_class and not found(api, "runtimeclasses", runtime_class):
            raise NotComingBackError(
                pod, f"there is no RuntimeClass {runtime_class}, so no new pod could be made"
            )
        view = ClusterView(api)
        yield from room.remaining(pod, owner, view.nodes, view.listed("pods"))
    except RefusedError as refusal:
        yield f"Could not check that a new pod can be placed: {refusal}"


def _stop(api: Api, pod: Object, is_eviction: bool, dry_run: bool = False) -> None:
    if is_eviction:
        eviction.evict(api, parse_pod(pod), dry_run, fieldValidation="Strict")
    else:
        eviction.delete(api, parse_pod(pod), dry_run)


def _budgets_objection(api: Api, pod: Object) -> str | None:
    try:
        _stop(api, pod, is_eviction=True, dry_run=True)
    except TwoBudgetsError:
        return "more than one PodDisruptionBudget selects it, and Kubernetes evicts no such pod"
    except RefusedError as refusal:
        if refusal.code != TOO_MANY_REQUESTS or "DisruptionBudget" not in refusal.causes:
            raise
        return refusal.causes["DisruptionBudget"].rstrip(".").replace("The disruption", "the disruption")
    return None


def _replaced(pod: Object) -> ClusterError:
    return ClusterError(f"nothing was restarted: the pod {name_of(pod)} was replaced or removed meanwhile")


def _gist(notice: str) -> str:
    """Without its counts and lists, which change all the time on a busy cluster."""
    return re.split("[:;]", notice)[0]


def confirmed_again(api: Api, shown: Restart, container: str | None) -> Restart:
    """The question may have been open for hours."""
    pod = found(api, "pods", shown.pod["metadata"]["name"], shown.pod["metadata"]["namespace"])
    if pod is None or uid_of(pod) != uid_of(shown.pod):
        raise _replaced(shown.pod)
    restart = plan(api, pod, container, ignores_budget=not shown.is_eviction)
    if news := [notice for notice in restart.notices if _gist(notice) not in map(_gist, shown.notices)]:
        raise ClusterError(f"nothing was restarted, since this has changed meanwhile: {' '.join(news)}")
    return restart


def stop(api: Api, restart: Restart, deadline: float) -> None:
    """The uid makes it safe to ask again."""
    may_have_gone_through = False
    while True:
        try:
            return _stop(api, restart.pod, restart.is_eviction)
        except RefusedError as refusal:
            if refusal.code not in eviction.GONE_OR_REPLACED:
                raise
            if may_have_gone_through:
                return None
            raise _replaced(restart.pod) from None
        except UnavailableError as error:
            if time.monotonic() >= deadline:
                raise ClusterError(f"it is unknown whether the pod was stopped: {error}") from None
            may_have_gone_through = True
            time.sleep(POLL_SECONDS)


def await_successor(api: Api, restart: Restart, deadline: float, log: Callable[[str], None]) -> Arrival:
    """Once it is ready, or has no hope of it, or the time is up."""
    arrival, said = Arrival(None), set()
    while True:
        is_last = time.monotonic() >= deadline
        try:
            arrival = _look(api, restart, with_events=is_last)
        except UnavailableError as error:
            arrival = Arrival(arrival.pod, str(error))
        if is_last or not arrival.problem or (arrival.pod and _keeps_failing(arrival.pod)):
            return arrival
        if arrival.problem not in said:
            said.add(arrival.problem)
            log(f"waiting: {arrival.problem}")
        time.sleep(max(0, min(POLL_SECONDS, deadline - time.monotonic())))


def _keeps_failing(pod: Object) -> bool:
    return any(
        one.get("restartCount", 0) >= 3 and "running" not in one.get("state", {}) and not one.get("ready")
        for one in state.statuses_of(pod).values()
    )


def _look(api: Api, restart: Restart, with_events: bool) -> Arrival:
    owner, pods = restart.owner, pods_of(api, restart.owner)
    successors = [
        one
        for one in pods
        if uid_of(one) not in restart.settled and not state.is_being_deleted(one)
        if owner.stands_in_for(one, restart.pod)
    ]
    if not successors:
        if any(uid_of(one) == uid_of(restart.pod) for one in pods):
            return Arrival(None, "the old pod is still terminating")
        events = warnings_about(api, owner.controller)[-1:] if with_events else []
        return Arrival(None, "; ".join([f"{owner} has made no new pod", *events]))
    pod = max(successors, key=lambda one: (state.is_ready(one), not has_ended(one), state.node_of(one)))
    if state.is_ready(pod) or phase(pod) == "Succeeded":
        return Arrival(pod)
    reasons = state.troubles(pod) + (warnings_about(api, pod)[-1:] if with_events else [])
    return Arrival(pod, "; ".join([f"{name_of(pod)} is {phase(pod)} and not ready", *reasons]))
