"""Whether a pod's controller would recreate the pod, and as what."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpunode.cluster.workloads import jobs
from gpunode.cluster.workloads.state import is_being_deleted, is_ready, node_of, uid_of
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object, annotations_of, controller_of, labels_of, name_of
from gpunode.kube.pod_facts import has_ended, phase
from gpunode.kube.pods import MIRROR_ANNOTATION
from gpunode.kube.resources import API_VERSIONS

Fetch = Callable[[str, str, str], Object | None]

_CONTROLLERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job")
_REVISION = "deployment.kubernetes.io/revision"


class NotComingBackError(ClusterError):
    def __init__(self, pod: Object, why: str) -> None:
        super().__init__(f"gpunode did not restart the pod {name_of(pod)}: {why}")


@dataclass(frozen=True)
class Owner:
    controller: Object
    deployment: Object | None = None

    @property
    def kind(self) -> str:
        return str(self.controller["kind"])

    @property
    def workload(self) -> Object:
        return self.deployment or self.controller

    def __str__(self) -> str:
        return title(self.workload)

    def owns(self, pod: Object) -> bool:
        reference = controller_of(pod) or {}
        if self.deployment:  # It names each ReplicaSet for itself and the template's hash.
            expected = f"{self.deployment['metadata']['name']}-{labels_of(pod).get('pod-template-hash')}"
            if (reference.get("kind"), reference.get("name")) == ("ReplicaSet", expected):
                return True
        return reference.get("uid") == uid_of(self.controller)

    def stands_in_for(self, new: Object, old: Object) -> bool:
        """Return whether `new` takes the place of `old`: by name, by Node or by completion index."""
        if self.kind == "StatefulSet":
            return name_of(new) == name_of(old)
        if self.kind == "DaemonSet":
            return _daemons_node(new) == _daemons_node(old)
        return jobs.index_of(new) == jobs.index_of(old)


def title(obj: Object) -> str:
    return f"{obj['kind']} {name_of(obj)}"


def _daemons_node(pod: Object) -> str:
    """Return the Node of a DaemonSet's pod. Until the pod is scheduled, only its affinity tells."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])
    names = (field["values"][0] for term in terms for field in term.get("matchFields", []))
    return node_of(pod) or next(names, "")


def _resource_of(reference: Object) -> str | None:
    """Return the reference's resource, or None for a namesake in another group, such as Volcano's Job."""
    resource = reference["kind"].lower() + "s"
    return resource if API_VERSIONS.get(resource) == reference["apiVersion"] else None


def _living(pod: Object, reference: Object, fetch: Fetch) -> Object:
    namespace = pod["metadata"]["namespace"]
    owner = fetch(str(_resource_of(reference)), reference["name"], namespace)
    its = f"its {reference['kind']} {reference['name']}"
    if owner is None or uid_of(owner) != reference["uid"]:
        raise NotComingBackError(pod, f"{its} is gone, so nothing would recreate the pod")
    if is_being_deleted(owner):
        raise NotComingBackError(pod, f"{its} is being deleted, so nothing would recreate the pod")
    if owner["spec"].get("replicas") == 0:
        raise NotComingBackError(pod, f"{its} is scaled to zero, so nothing would recreate the pod")
    return owner


def owner_of(pod: Object, fetch: Fetch) -> Owner:
    """Return the pod's owner. Raise NotComingBackError unless the owner is known to replace the pod."""
    reference = controller_of(pod)
    if MIRROR_ANNOTATION in annotations_of(pod):
        raise NotComingBackError(
            pod,
            f"it is a static pod, which the Kubernetes API cannot restart. On {node_of(pod)}, move its "
            "manifest out of the kubelet's manifest directory and then back",
        )
    if reference is None:
        raise NotComingBackError(
            pod,
            "it has no controller, so nothing would recreate it. "
            "Recreate it from its manifest with `kubectl replace --force -f FILE`",
        )
    if reference["kind"] not in _CONTROLLERS or not _resource_of(reference):
        raise NotComingBackError(
            pod,
            f"it is unknown whether its {reference['kind']} {reference['name']} ({reference['apiVersion']}) "
            "would recreate the pod. If you know that it would, run `kubectl delete pod -n "
            f"{pod['metadata']['namespace']} {pod['metadata']['name']}`",
        )
    controller = _living(pod, reference, fetch)
    above = controller_of(controller)
    is_deployed = above is not None and _resource_of(above) == "deployments"
    return Owner(controller, _living(pod, above, fetch) if above and is_deployed else None)


def _ordinal(pod: Object) -> int:
    number = pod["metadata"]["name"].rpartition("-")[2]
    return int(number) if number.isdigit() else 0


def blockers(pod: Object, owner: Owner, others: list[Object], is_eviction: bool) -> Iterator[str]:
    """Yield the reasons why the pod must not be restarted. `others` are the owner's other pods."""
    spec = owner.controller["spec"]
    if owner.kind == "Job":
        yield from (f"its {owner} {why}" for why in jobs.blockers(owner.controller, pod, is_eviction))
    if has_ended(pod):
        yield f"it has ended ({phase(pod)}), and holds no GPU"
    if is_being_deleted(pod):
        yield "it is already being deleted"
    if owner.kind != "StatefulSet":
        return
    first = spec.get("ordinals", {}).get("start", 0)
    if _ordinal(pod) not in range(first, first + spec["replicas"]):
        yield (
            f"its {owner} is being scaled down and no longer includes this pod, so nothing would recreate "
            "the pod"
        )
    if spec.get("podManagementPolicy") != "Parallel":
        ready = {_ordinal(sibling) for sibling in others if is_ready(sibling)}
        if unready := [number for number in range(first, _ordinal(pod)) if number not in ready]:
            name = f"{owner.controller['metadata']['name']}-{unready[0]}"
            yield (
                f"its {owner} creates pods in order, and {name} is not ready. "
                f"Run `gpunode cluster recover {pod['metadata']['namespace']}/{name}` first"
            )


def has_newer_template(pod: Object, owner: Owner) -> bool:
    controller, labels = owner.controller, labels_of(pod)
    if owner.kind == "DaemonSet":
        latest = annotations_of(controller).get("deprecated.daemonset.template.generation")
        return labels.get("pod-template-generation", latest) != latest
    if owner.kind == "StatefulSet":
        rolling = controller["spec"].get("updateStrategy", {}).get("rollingUpdate") or {}
        latest = controller.get("status", {}).get("updateRevision")
        is_held_back = _ordinal(pod) < rolling.get("partition", 0)
        return not is_held_back and labels.get("controller-revision-hash", latest) != latest
    return False


def consequences(pod: Object, owner: Owner, others: list[Object]) -> Iterator[str]:
    """Yield what the user should know before the pod is restarted."""
    if ready := sum(map(is_ready, others)):
        yield (
            f"The workload's other pods are not restarted; {ready} of them {'is' if ready == 1 else 'are'} "
            "ready."
        )
    else:
        yield f"{owner} has no other ready pod, so it is down until the new one is ready."
    if owner.deployment and owner.deployment["spec"].get("paused"):
        yield (
            f"{owner} is paused and will stay paused. "
            "The new pod gets none of the changes made since the pause."
        )
    elif annotations_of(owner.workload).get(_REVISION) != annotations_of(owner.controller).get(_REVISION):
        yield (
            f"{owner} is in the middle of a rollout. The freed GPU goes to a pod of the new template or of "
            "the old one, whichever is scheduled first."
        )
    if has_newer_template(pod, owner):
        yield (
            f"The template of {owner} has changed since this pod was created. The new pod gets those changes."
        )
    if owner.kind == "Job":
        yield "The Job's work starts again, from its last checkpoint if it keeps one."
        if owner.controller["spec"].get("podReplacementPolicy") == "Failed":
            yield "If the program exits with status 0 on SIGTERM, the Job counts its work as done."
    volumes = pod["spec"].get("volumes") or []
    if lost := [volume["name"] for volume in volumes if "emptyDir" in volume or "ephemeral" in volume]:
        yield f"The data in these volumes will be lost: {', '.join(lost)}."
