"""A Node's pods, as a drain sees them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpunode.kube.objects import Object, annotations_of, controller_of, labels_of
from gpunode.kube.pod_facts import has_ended, seconds_since

MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
SHELL = "gpunode-shell"  # The pod through which `@kubernetes/` reaches a Node.
SHELL_LABELS = {"app.kubernetes.io/name": SHELL, "app.kubernetes.io/managed-by": "gpunode"}
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    controller_uid: str | None
    stays: bool  # It belongs to the Node itself, has nothing left to stop, or is our way to the Node.
    is_resident: bool  # It belongs to the Node itself, and the kubelet restarts its containers when they end.
    tolerates_cordon: bool
    is_virtual_machine: bool  # It runs one for KubeVirt.
    is_terminating: bool
    is_overdue: bool  # It is still terminating after its grace period.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def parse_pod(pod: Object) -> Pod:
    metadata = pod["metadata"]
    controller = controller_of(pod) or {}
    due = metadata.get("deletionTimestamp")
    is_the_nodes = controller.get("kind") == "DaemonSet" or MIRROR_ANNOTATION in annotations_of(pod)
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        controller_uid=controller.get("uid"),
        stays=is_the_nodes or has_ended(pod) or SHELL_LABELS.items() <= labels_of(pod).items(),
        is_resident=is_the_nodes and pod["spec"].get("restartPolicy", "Always") == "Always",
        tolerates_cordon=any(map(_tolerates_cordon, pod["spec"].get("tolerations", []))),
        is_virtual_machine=controller.get("kind") == "VirtualMachineInstance"
        or metadata.get("labels", {}).get("kubevirt.io") == "virt-launcher",
        is_terminating=due is not None,
        is_overdue=due is not None and seconds_since(due) > 0,
    )


def blockers(pods: Iterable[Pod]) -> list[str]:
    """Return a sentence for each pod that a drain must not evict."""
    return [
        f"Pod {pod} has no controller, so nothing would recreate it after an eviction."
        for pod in pods
        if pod.controller_uid is None and not pod.stays and not pod.is_terminating
    ]


def listed(pods: Iterable[object]) -> str:
    """Join names in their order, shortening a long list with "and N more"."""
    names = list(map(str, pods))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _tolerates_cordon(toleration: Mapping[str, Any]) -> bool:
    # A toleration without a key or an effect stands for all of them.
    key, effect = toleration.get("key", CORDON_TAINT), toleration.get("effect", "NoSchedule")
    return bool(key == CORDON_TAINT and effect == "NoSchedule")
