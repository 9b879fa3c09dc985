"""Whether the ConfigMaps and volume claims that a pod's successor needs are still there.

A running pod outlives their removal, so it may be the last one that can run.
"""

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
        return f"its {what} is being deleted, and would go with it"
    data = {**found.get("data", {}), **found.get("binaryData", {})}
    lacking = [key for key in need.keys if key not in data]
    return f"the {what} has no key {lacking[0]}, so a new pod could not start" if lacking else None


def check(api: Api, pod: Object, owner: Owner) -> Iterator[str]:
    """Raise if a new pod could not start or a volume would be deleted. Yield what could not be checked."""
    spec = owner.controller["spec"]
    template = spec["template"]["spec"]
    # A StatefulSet's claim templates take the place of volumes with their names.
    replaced = {claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates") or []}
    volumes = [volume for volume in template.get("volumes") or [] if volume["name"] not in replaced]
    wanted = set(_needs([template.get("containers"), template.get("initContainers"), volumes]))
    held = {need for need in _needs(pod["spec"].get("volumes")) if need.resource == "persistentvolumeclaims"}
    for need in sorted(need for need in wanted | held if need.resource in KINDS):
        try:
            found = api.find(need.resource, need.name, pod["metadata"]["namespace"])
        except RefusedError as refusal:
            yield f"Could not check that the {KINDS[need.resource]} {need.name} is there: {refusal}"
            continue
        if blocker := _blocker(need, found, need in wanted):
            raise NotComingBackError(pod, blocker)
    if secrets := sorted({need.name for need in wanted if need.resource == "secrets"}):
        yield f"gpunode reads no Secret, so check that these are still there: {', '.join(secrets)}."
