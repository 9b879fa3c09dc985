"""Whether the ConfigMaps and volume claims that a pod's successor needs are still there.

A running pod outlives their removal, so it may be the last one that can run.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gpunode.cluster.workloads.lookups import found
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
    """The objects that this part of a spec cannot do without."""
    if isinstance(part, list):
        for one in part:
            yield from _needs(one)
    for field, value in part.items() if isinstance(part, dict) else ():
        if field not in REFERENCES or not isinstance(value, dict):
            yield from _needs(value)
        elif not value.get("optional"):
            name = value.get("name") or value.get("secretName") or value.get("claimName", "")
            keys = tuple(one["key"] for one in [value, *value.get("items", [])] if "key" in one)
            yield Need(REFERENCES[field], name, keys)


def _obstacle(need: Need, there: Object | None, is_wanted: bool) -> str | None:
    what = f"{KINDS[need.resource]} {need.name}"
    if there is None:
        return f"there is no {what}, so a new pod could not start" if is_wanted else None
    if there["metadata"].get("deletionTimestamp"):
        return f"its {what} is being deleted, and would go with it"
    lacking = [
        key for key in need.keys if key not in {**there.get("data", {}), **there.get("binaryData", {})}
    ]
    return f"the {what} has no key {lacking[0]}, so a new pod could not start" if lacking else None


def remaining(api: Api, pod: Object, owner: Owner) -> Iterator[str]:
    """Raises if a new pod could not start, or if the old pod's end would delete a volume."""
    spec = owner.controller["spec"]
    template = spec["template"]["spec"]
    # A StatefulSet's claim templates take the place of volumes with their names.
    replaced = {one["metadata"]["name"] for one in spec.get("volumeClaimTemplates") or []}
    volumes = [one for one in template.get("volumes") or [] if one["name"] not in replaced]
    wanted = set(_needs([template.get("containers"), template.get("initContainers"), volumes]))
    held = {one for one in _needs(pod["spec"].get("volumes")) if one.resource == "persistentvolumeclaims"}
    for need in sorted(one for one in wanted | held if one.resource in KINDS):
        try:
            there = found(api, need.resource, need.name, pod["metadata"]["namespace"])
        except RefusedError as refusal:
            yield f"Could not check that the {KINDS[need.resource]} {need.name} is there: {refusal}"
            continue
        if obstacle := _obstacle(need, there, need in wanted):
            raise NotComingBackError(pod, obstacle)
    if secrets := sorted({one.name for one in wanted if one.resource == "secrets"}):
        yield f"gpunode reads no Secret, so check that these are still there: {', '.join(secrets)}."
