"""Why a pod cannot get onto a Node, and what to do about it."""

import re

from gpunode.kube.errors import RefusedError, one_line
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object
from gpunode.kube.pod_facts import NO_IMAGE, NOT_STARTED, cause_in, container_statuses, has_ended, lacks_sh
from gpunode.transport.kubernetes import spool

NEEDS_SSH = "Only SSH or a console can reach this Node"
_OTHER_IMAGE = "Set gpu_pod_image to a copy of busybox that the Node can pull"
# The kubelet hears of a new RuntimeClass a moment after the API server.
_CLASS_IS_NEW = re.compile(r"(?i)runtimeclass\S* \S+ not found")
_ENGINE_IS_AWAY = re.compile(r"Error while dialing|error reading from server|connection (refused|reset)")
RUNTIME_FAILS_EXEC = re.compile(r"OCI runtime exec failed(?!.*stopped)")  # A stopped container comes back.


class RuntimeFailedError(ClusterError):
    """The Node's runtime could not start the pod, so another runtime may. The text is only the cause."""


def refuse_unfit(node: Object) -> None:
    """Raise `ClusterError` for a Node that would only let a pod wait."""
    name, ready = node["metadata"]["name"], _ready(node)
    system = node.get("status", {}).get("nodeInfo", {}).get("operatingSystem")
    if system and system != "linux":
        raise ClusterError(f"Node {name} runs {one_line(system)}, and gpunode works only on Linux")
    if ready.get("status") == "Unknown":
        raise ClusterError(f"the kubelet of Node {name} has stopped reporting, so no pod starts. {NEEDS_SSH}")
    if ready.get("status") == "False" and "container runtime is down" in ready.get("message", ""):
        raise ClusterError(f"the container runtime of Node {name} is down, so no pod starts. {NEEDS_SSH}")


def _ready(node: Object) -> Object:
    conditions = node.get("status", {}).get("conditions") or []
    return next((condition for condition in conditions if condition["type"] == "Ready"), {})


def of_refusal(refusal: RefusedError, namespace: str) -> ClusterError:
    """Explain why the API server did not create the pod."""
    other = "Set gpu_pod_namespace to a namespace that allows"
    if level := re.search(r'violates PodSecurity "(\w+)', str(refusal)):
        return ClusterError(
            f'the namespace {namespace} enforces the Pod Security level "{level[1]}", and gpunode needs a '
            f"privileged pod. {other} one, as kube-system usually does"
        )
    if re.search(r'namespaces "[^"]*" not found', str(refusal)):
        return ClusterError(f"the cluster has no namespace {namespace}. Create it, or set gpu_pod_namespace")
    is_policy = re.search(r"denied|constraint|quota|usage per", str(refusal))
    advice = f". {other} such a pod, as kube-system usually does" if is_policy else ""
    return ClusterError(f"gpunode cannot create its privileged pod in {namespace}: {refusal}{advice}")


def refuse_stuck(pod: Object, events: list[Object], image: str) -> None:
    """Raise `ClusterError` if the pod, which is not running, shows that it never will."""
    for status in container_statuses(pod):
        for state in (*status.get("lastState", {}).values(), *status.get("state", {}).values()):
            _refuse_state(state, image)
    if has_ended(pod):
        status = pod["status"]
        said = one_line(
            f"{status.get('reason', '')}: {status.get('message', 'no reason given')}".lstrip(": ")
        )
        raise ClusterError(f"the kubelet did not run gpunode's pod ({said})")
    for event in events:
        said = cause_in(event)
        is_passing = _CLASS_IS_NEW.search(said) or _ENGINE_IS_AWAY.search(said)
        if event.get("reason") == "FailedCreatePodSandBox" and not is_passing:
            raise RuntimeFailedError(said)


def refuse_slow(pod: Object, events: list[Object], seconds: int, is_last_try: bool) -> None:
    """Raise `ClusterError` for a pod whose engine has not got as far as its image in these seconds."""
    if any(event.get("reason") in ("Pulling", "Pulled") for event in events):
        return
    if any(_ENGINE_IS_AWAY.search(cause_in(event)) for event in events):
        raise ClusterError(f"the Node's container runtime is down, so no pod starts. {NEEDS_SSH}")
    if container_statuses(pod) and not events and not is_last_try:
        raise RuntimeFailedError(f"its sandbox did not start in {seconds} seconds")


def _refuse_state(state: Object, image: str) -> None:
    reason, said = state.get("reason"), cause_in(state)
    if reason in ("ErrImagePull", *NO_IMAGE):
        raise ClusterError(f"the Node cannot pull the image {image}: {said}. {_OTHER_IMAGE}")
    if state.get("exitCode") == spool.BAD_IMAGE or lacks_sh(said):
        program = "sh" if lacks_sh(said) else said or "a program that gpunode needs"
        raise ClusterError(f"the image {image} lacks {program}. {_OTHER_IMAGE}")
    if state.get("exitCode") == spool.BAD_HOST:
        raise ClusterError(
            f"gpunode's pod cannot run sh and flock on the host ({said}). A system without them, such as "
            "Bottlerocket or Talos, can be changed only through its own settings"
        )
    if reason in NOT_STARTED:
        raise RuntimeFailedError(said)
    if state.get("exitCode") not in (None, 0) and said:
        raise ClusterError(f"the image {image} does not run on this Node: {said}. {_OTHER_IMAGE}")


def of_chosen_class(failure: RuntimeFailedError) -> ClusterError:
    return ClusterError(f"gpunode's pod cannot start: {failure}. Check gpu_pod_runtime_class")


def of_both_runtimes(first: str, handler: str, second: ClusterError) -> ClusterError:
    said = f"gpunode's pod cannot run under the Node's default runtime: {first}."
    if isinstance(second, RuntimeFailedError):
        return ClusterError(f"{said} A RuntimeClass on {handler} did not help. {NEEDS_SSH}")
    advice = ". If the cluster has one, name it in gpu_pod_runtime_class" if "RBAC" in str(second) else ""
    return ClusterError(f"{said} A RuntimeClass on {handler} might get in, but {second}{advice}")


def of_timeout(pod: Object, node: Object, events: list[Object], seconds: int) -> ClusterError:
    ready = _ready(node)
    if warnings := [event for event in events if event.get("type") == "Warning"]:
        why = cause_in(warnings[-1])
    elif ready.get("status") == "False":
        why = f"the Node is not Ready: {one_line(ready.get('message', ''))}"
    elif any(event.get("reason") == "Pulling" for event in events):
        why = "the Node is still downloading its image"
    elif container_statuses(pod):
        why = f"the kubelet has taken it and reports no error, so the container runtime may hang. {NEEDS_SSH}"
    else:
        why = f"the kubelet has not taken it, so it or the container runtime may be down. {NEEDS_SSH}"
    return ClusterError(f"gpunode's pod did not start in {seconds} seconds: {why}")
