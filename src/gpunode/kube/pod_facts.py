"""What a pod's spec and status say, for the rules."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from gpunode.kube.objects import Object, name_of

MOST_NAMES = 5
NO_NVIDIA_SMI = '"nvidia-smi": executable file not found'


def phase(pod: Object) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def has_ended(pod: Object) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def is_active(pod: Object) -> bool:
    return not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]


def class_of(pod_spec: Object) -> str:
    return pod_spec.get("runtimeClassName") or ""


def age(one: Object) -> float:
    """In seconds."""
    made = one["metadata"].get("creationTimestamp")
    return seconds_since(made) if made else 0


def seconds_since(time: str) -> float:
    return (datetime.now(timezone.utc) - datetime.fromisoformat(time.replace("Z", "+00:00"))).total_seconds()


def variables(container: Object) -> dict[str, str]:
    """Those whose values stand in the spec."""
    return {
        one["name"]: one.get("value") or "" for one in container.get("env") or [] if "valueFrom" not in one
    }


def has_sys_admin(container: Object) -> bool:
    context = container.get("securityContext") or {}
    added, dropped = (
        {name.upper().removeprefix("CAP_") for name in (context.get("capabilities") or {}).get(key) or []}
        for key in ("add", "drop")
    )
    is_added = "SYS_ADMIN" in added or ("ALL" in added and "ALL" not in dropped)
    return bool(context.get("privileged")) or (is_added and "SYS_ADMIN" not in dropped)


def _troubled(pod: Object) -> Iterator[tuple[str, Object]]:
    """The states, now and before, of the containers that neither run nor have ended well."""
    status = pod.get("status", {})
    for one in [*(status.get("initContainerStatuses") or []), *(status.get("containerStatuses") or [])]:
        now = one.get("state") or {}
        if "running" not in now and now.get("terminated", {}).get("exitCode") != 0:
            yield from ((one["name"], state) for state in [*now.values(), *one.get("lastState", {}).values()])


def says(pod: Object, text: str) -> bool:
    messages = [
        pod.get("status", {}).get("message", ""),
        *(one.get("message", "") for _, one in _troubled(pod)),
    ]
    return any(text in message for message in messages)


def trouble(pod: Object) -> str:
    """Why a container does not run, as `kubectl get pods` puts it. Empty if it is only starting."""
    reasons = ((name, state.get("reason", "")) for name, state in _troubled(pod))
    usual = ("", "ContainerCreating", "PodInitializing")
    return next((f"{reason} in container {name}" for name, reason in reasons if reason not in usual), "")


def some(names: Iterable[str]) -> str:
    ordered = sorted(set(names))
    rest = len(ordered) - MOST_NAMES
    return ", ".join(ordered) if rest < 2 else f"{', '.join(ordered[:MOST_NAMES])} and {rest} more"


def named(pods: Iterable[Object]) -> str:
    return some(map(name_of, pods))
