"""The pod through which a Node is reached."""

from dataclasses import dataclass

from gpunode.kube.objects import Object
from gpunode.kube.pods import SHELL, SHELL_LABELS
from gpunode.onhost.containers.gpu_grants import SHELL_VARIABLE, VARIABLE
from gpunode.transport.kubernetes import spool

DEFAULT_IMAGE = "docker.io/library/busybox:1.37"
# For a pod that never starts, and so cannot end by itself.
LONGEST_LIFE_SECONDS = 6 * 3600


@dataclass(frozen=True)
class PodChoices:
    node: str
    image: str
    namespace: str | None  # By default the context's.
    runtime_class: str | None


def pod(name: str, choices: PodChoices, runtime_class: str | None) -> Object:
    """Return the pod. It has no priority class, since a critical pod would evict others from a full Node."""
    container = {
        "name": SHELL,
        "image": choices.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", spool.MAIN.replace("$", "$$")],  # Kubernetes expands $(NAME) itself.
        "env": [{"name": SHELL_VARIABLE, "value": "1"}, {"name": VARIABLE, "value": "void"}],
        "securityContext": {"privileged": True, "runAsUser": 0},
        "volumeMounts": [{"name": "spool", "mountPath": spool.DIRECTORY}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "nodeName": choices.node,
        "os": {"name": "linux"},
        "runtimeClassName": runtime_class,
        "containers": [container],
        "volumes": [{"name": "spool", "emptyDir": {"medium": "Memory"}}],
        "hostPID": True,
        "hostNetwork": True,  # So that it also starts where the pod network is broken.
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "OnFailure",  # A restart of the engine may kill the container.
        "activeDeadlineSeconds": LONGEST_LIFE_SECONDS,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    # An autoscaler would otherwise remove the Node once we have drained it.
    notes = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
    metadata = {"name": name, "labels": SHELL_LABELS, "annotations": notes}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def runtime_class(name: str, handler: str) -> Object:
    metadata = {"name": name, "labels": SHELL_LABELS}
    return {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": metadata, "handler": handler}
