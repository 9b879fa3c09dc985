"""What the API says of a pod, and of a Node's room for one."""

from collections import Counter
from collections.abc import Iterable

from gpunode.kube.objects import Object
from gpunode.kube.pod_facts import has_ended, variables
from gpunode.rules.cluster.model.gpu_resources import asked_by, asked_by_container


def node_of(pod: Object) -> str:
    return str(pod["spec"].get("nodeName", ""))


def uid_of(one: Object) -> str:
    return str(one["metadata"]["uid"])


def is_being_deleted(one: Object) -> bool:
    return "deletionTimestamp" in one["metadata"]


def conditions_met(one: Object) -> set[str]:
    conditions = one.get("status", {}).get("conditions") or []
    return {condition["type"] for condition in conditions if condition["status"] == "True"}


def is_ready(one: Object) -> bool:
    return "Ready" in conditions_met(one) and not is_being_deleted(one)


def uses_gpu(container: Object) -> bool:
    by_variable = variables(container).get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")
    return bool(asked_by_container(container)) or by_variable


def lasting_containers(pod_spec: Object) -> list[Object]:
    """Sidecars, and the ordinary ones."""
    sidecars = [one for one in pod_spec.get("initContainers") or [] if one.get("restartPolicy") == "Always"]
    return [*sidecars, *pod_spec["containers"]]


def gpu_containers(pod_spec: Object) -> list[str]:
    return [one["name"] for one in lasting_containers(pod_spec) if uses_gpu(one)]


def statuses_of(pod: Object) -> dict[str, Object]:
    status = pod.get("status", {})
    both = [*(status.get("initContainerStatuses") or []), *(status.get("containerStatuses") or [])]
    return {one["name"]: one for one in both}


def is_running(pod: Object, container: str) -> bool:
    return "running" in statuses_of(pod).get(container, {}).get("state", {})


def granted(pods: Iterable[Object]) -> Counter[str]:
    """A terminating pod keeps its GPUs."""
    return sum((asked_by(pod["spec"]) for pod in pods if not has_ended(pod)), Counter())


def troubles(pod: Object) -> list[str]:
    """Why it does not run, in the scheduler's and the kubelet's words."""
    status = pod.get("status", {})
    notes = [status]
    notes += [one for one in status.get("conditions") or [] if one["type"] == "PodScheduled"]
    for container in statuses_of(pod).values():
        for state in (container.get("state", {}), container.get("lastState", {})):
            notes.append(state.get("waiting", {}))
            if code := state.get("terminated", {}).get("exitCode"):
                notes.append({"message": f"exit code {code}", **state["terminated"]})
    texts = (": ".join(filter(None, [one.get("reason"), one.get("message")])) for one in notes)
    return list(dict.fromkeys(filter(None, texts)))
