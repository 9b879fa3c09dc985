"""Reading within one namespace, which needs no right beyond it."""

from gpunode.cluster.workloads.names import Reference
from gpunode.cluster.workloads.owners import Owner
from gpunode.kube.api import Api
from gpunode.kube.errors import NOT_FOUND, RefusedError
from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object


def found(api: Api, resource: str, name: str, namespace: str = "") -> Object | None:
    try:
        return api.get(resource, name, namespace)
    except RefusedError as refusal:
        if refusal.code == NOT_FOUND:
            return None
        raise


def named(api: Api, reference: Reference) -> Object:
    name = reference.name
    namespace = reference.namespace or api.context.namespace
    objects = list(filter(None, (found(api, one, name, namespace) for one in reference.resources)))
    if not objects:
        kinds = " or ".join(one[:-1] for one in reference.resources)
        raise ClusterError(f"there is no {kinds} {name} in the namespace {namespace}")
    if len(objects) > 1:
        choices = " or ".join(f"{one['kind'].lower()}/{name}" for one in objects)
        raise ClusterError(f"several workloads are named {name}: say {choices}")
    return objects[0]


def pods_of(api: Api, owner: Owner) -> list[Object]:
    selector = owner.workload["spec"].get("selector") or {}
    labels = selector if owner.kind == "ReplicationController" else selector.get("matchLabels", {})
    query = ",".join(f"{key}={value}" for key, value in labels.items())
    pods = api.items("pods", owner.controller["metadata"]["namespace"], labelSelector=query)
    return list(filter(owner.owns, pods))


def warnings_about(api: Api, one: Object) -> list[str]:
    """Its Warning events, the latest last. They only add detail, so a refusal gives none."""
    selector = f"involvedObject.uid={one['metadata']['uid']},type=Warning"
    try:
        events = list(api.items("events", one["metadata"]["namespace"], fieldSelector=selector))
    except RefusedError:
        return []
    events.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
    return [f"{event.get('reason', '')}: {event.get('message', '')}" for event in events]
