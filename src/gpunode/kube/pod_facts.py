"""What a pod's spec and status say, for the rules."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone

from gpunode.kube.errors import one_line
from gpunode.kube.objects import Object, name_of

MOST_NAMES = 5
NO_NVIDIA_SMI = '"nvidia-smi": executable file not found'
NO_IMAGE = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
NOT_STARTED = ("CreateContainerError", "RunContainerError", "StartError", "ContainerCannotRun")
_WRAPPERS = re.compile(
    r"desc = |generate spec: |OCI runtime create failed: |OCI runtime error \(open [^)]*\): "
)


def phase(pod: Object) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def has_ended(pod: Object) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def is_active(pod: Object) -> bool:
    return not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]


def class_of(pod_spec: Object) -> str:
    return pod_spec.get("runtimeClassName") or ""


def age(obj: Object) -> float:
    """Return the object's age in seconds."""
    made = obj["metadata"].get("creationTimestamp")
    return seconds_since(made) if made else 0


def seconds_since(time: str) -> float:
    return (datetime.now(timezone.utc) - datetime.fromisoformat(time.replace("Z", "+00:00"))).total_seconds()


def variables(container: Object) -> dict[str, str]:
    """Return the environment variables whose values are written in the spec."""
    env = container.get("env") or []
    return {entry["name"]: entry.get("value") or "" for entry in env if "valueFrom" not in entry}


def has_sys_admin(container: Object) -> bool:
    context = container.get("securityContext") or {}
    added, dropped = (
        {name.upper().removeprefix("CAP_") for name in (context.get("capabilities") or {}).get(key) or []}
        for key in ("add", "drop")
    )
    is_added = "SYS_ADMIN" in added or ("ALL" in added and "ALL" not in dropped)
    return bool(context.get("privileged")) or (is_added and "SYS_ADMIN" not in dropped)


def container_statuses(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*(status.get("initContainerStatuses") or []), *(status.get("containerStatuses") or [])]


def _failing_states(pod: Object) -> Iterator[tuple[str, Object]]:
    """Yield the current and last states of the containers that neither run nor have succeeded."""
    for status in container_statuses(pod):
        now, last = status.get("state") or {}, status.get("lastState", {})
        if "running" not in now and now.get("terminated", {}).get("exitCode") != 0:
            yield from ((status["name"], state) for state in [*now.values(), *last.values()])


def says(pod: Object, text: str) -> bool:
    """Return whether the message of the pod, or of a failing container, contains the text."""
    states = [pod.get("status", {}), *(state for _, state in _failing_states(pod))]
    return any(text in state.get("message", "") for state in states)


def lacks_sh(error: str) -> bool:
    """Return whether an engine's error, in the words of runc or of crun, says that the image has no sh."""
    return '"sh": executable file not found' in error or "executable file `sh` not found" in error


def start_errors(pod: Object) -> dict[str, str]:
    """Return the engine's reason for each container that it could not create or start, by name."""
    failed = (pair for pair in _failing_states(pod) if pair[1].get("reason") in NOT_STARTED)
    return {name: cause_in(state) for name, state in failed}


def cause_in(report: Object) -> str:
    """Return the message of an event or a container's state, without the wrappers before its cause."""
    return one_line(_WRAPPERS.split(report.get("message", ""))[-1]).rstrip(".")


def problem(pod: Object) -> str:
    """Return why a container does not run, as `kubectl get pods` puts it, or "" if it is only starting."""
    reasons = ((name, state.get("reason", "")) for name, state in _failing_states(pod))
    usual = ("", "ContainerCreating", "PodInitializing")
    return next((f"{reason} in container {name}" for name, reason in reasons if reason not in usual), "")


def some(names: Iterable[str]) -> str:
    """Join sorted names, shortening a long list with "and N more"."""
    ordered = sorted(set(names))
    rest = len(ordered) - MOST_NAMES
    return ", ".join(ordered) if rest < 2 else f"{', '.join(ordered[:MOST_NAMES])} and {rest} more"


def named(pods: Iterable[Object]) -> str:
    return some(map(name_of, pods))


def subject(pods: Sequence[Object], singular: str, plural: str) -> str:
    """Return the start of a sentence about the pods, with the form of the verb that suits their number."""
    return f"The pod {named(pods)} {singular}" if len(pods) == 1 else f"The pods {named(pods)} {plural}"


def kubectl(verb: str, pod: Object) -> str:
    """Return a kubectl command line for the pod, such as "kubectl logs -n ml train-0"."""
    metadata = pod["metadata"]
    return f"kubectl {verb} {shlex.join(['-n', metadata.get('namespace', 'default'), metadata['name']])}"
