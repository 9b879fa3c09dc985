"""Whether a pod's successor would be admitted, and would find its ConfigMaps and volume claims.

A running pod outlives their removal and a change of the rules, so it may be the last one that can run.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpunode.cluster.workloads.owners import NotComingBackError, Owner
from gpunode.kube.api import Api
from gpunode.kube.errors import RefusedError
from gpunode.kube.objects import Object

KINDS = {"configmaps": "ConfigMap", "persistentvolumeclaims": "PersistentVolumeClaim"}
# The keys under which a pod's spec refers to each.
REFERENCES = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "configmaps"),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "secrets"),
    "persistentVolumeClaim": "persistentvolumeclaims",
}


# Kubernetes's own. Any other refusal may be meant for this user alone, and not for the controller.
_FOR_ANYONE = re.compile(
    r"violates PodSecurity|serviceaccount \S+ not found|no PriorityClass with name|RuntimeClass \S+ not found"
    r"|failed quota: \S+ must specify|usage per (Container|Pod) is|because it is being terminated"
)


def _volumes(owner: Owner) -> tuple[list[Object], list[str]]:
    """Return the template's volumes, and a StatefulSet's claim templates, which replace their namesakes."""
    spec = owner.controller["spec"]
    claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates") or []]
    volumes = spec["template"]["spec"].get("volumes") or []
    return [volume for volume in volumes if volume["name"] not in claims], claims


def _successor(owner: Owner) -> Object:
    template = owner.controller["spec"]["template"]
    volumes, claims = _volumes(owner)
    volumes += [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    metadata = {key: template.get("metadata", {}).get(key) or {} for key in ("labels", "annotations")}
    metadata["generateName"] = owner.controller["metadata"]["name"] + "-"
    pod_spec = {**template["spec"], "volumes": volumes}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}


def check_admission(api: Api, pod: Object, owner: Owner) -> Iterator[str]:
    """Dry-run a new pod. Raise if it is refused for anyone, and yield a notice if that is unknown."""
    try:
        api.request("create", "pods", "", pod["metadata"]["namespace"], _successor(owner), {"dryRun": "All"})
    except RefusedError as refusal:
        said = str(refusal).rpartition(" is forbidden: ")[2]
        if "cannot create resource" in said:
            said = "the dry run needs the RBAC verb `create` on `pods`"
        elif _FOR_ANYONE.search(said):
            raise NotComingBackError(pod, f"the API server would refuse a new pod: {said}") from None
        if "exceeded quota" not in said:  # The old pod still counts against it.
            yield f"gpunode could not check that the API server would accept a new pod: {said}"


class Need(NamedTuple):
    resource: str
    name: str
    keys: tuple[str, ...]


def _needs(part: object) -> Iterator[Need]:
    """Yield the objects that this part of a spec requires."""
    if isinstance(part, list):
        for item in part:
            yield from _needs(item)
    for field, value in part.items() if isinstance(part, dict) else ():
        if field not in REFERENCES or not isinstance(value, dict):
            yield from _needs(value)
        elif not value.get("optional"):
            name = value.get("name") or value.get("secretName") or value.get("claimName", "")
            keys = tuple(entry["key"] for entry in [value, *value.get("items", [])] if "key" in entry)
            yield Need(REFERENCES[field], name, keys)


def _blocker(need: Need, found: Object | None, is_wanted: bool) -> str | None:
    what = f"{KINDS[need.resource]} {need.name}"
    if found is None:
        return f"there is no {what}, so a new pod could not start" if is_wanted else None
    if found["metadata"].get("deletionTimestamp"):
        return f"its {what} is being deleted, and would disappear once the pod stops"
    data = {**found.get("data", {}), **found.get("binaryData", {})}
    lacking = [key for key in need.keys if key not in data]
    return f"the {what} has no key {lacking[0]}, so a new pod could not start" if lacking else None


def check_objects(api: Api, pod: Object, owner: Owner) -> Iterator[str]:
    """Raise if a new pod could not start or a volume would be deleted. Yield what could not be checked."""
    template, volumes = owner.controller["spec"]["template"]["spec"], _volumes(owner)[0]
    wanted = set(_needs([template.get("containers"), template.get("initContainers"), volumes]))
    held = {need for need in _needs(pod["spec"].get("volumes")) if need.resource == "persistentvolumeclaims"}
    for need in sorted(need for need in wanted | held if need.resource in KINDS):
        try:
            found = api.find(need.resource, need.name, pod["metadata"]["namespace"])
        except RefusedError as refusal:
            yield f"gpunode could not check that the {KINDS[need.resource]} {need.name} exists: {refusal}"
            continue
        if blocker := _blocker(need, found, need in wanted):
            raise NotComingBackError(pod, blocker)
    if secrets := sorted({need.name for need in wanted if need.resource == "secrets"}):
        yield f"gpunode does not read Secrets, so check that these still exist: {', '.join(secrets)}."
