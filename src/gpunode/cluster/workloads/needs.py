"""Whether the ConfigMaps and volume claims that a pod's successor needs are still there.

A running pod outlives their removal, so it may be the last one that can run.
"""

from collections.abc import Iterator

from gpunode.cluster.api import Api
from gpunode.cluster.failures import RefusedError
from gpunode.cluster.objects import Object
from gpunode.cluster.workloads.lookups import found
from gpunode.cluster.workloads.owners import NotComingBackError, Owner

KINDS = {"configmaps": "ConfigMap", "persistentvolumeclaims": "PersistentVolumeClaim"}
# The keys under which a pod's spec refers to each.
REFERENCES = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "configmaps"),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "secrets"),
    "persistentVolumeClaim": "persistentvolumeclaims",
}


def _required(part: object) -> Iterator[tuple[str, str]]:
    """The resource and name of each object that this part of a spec cannot do without."""
    if isinstance(part, list):
        for one in part:
            yield from _required(one)
    for key, value in part.items() if isinstance(part, dict) else ():
        if key not in REFERENCES or not isinstance(value, dict):
            yield from _required(value)
        elif not value.get("optional"):
            yield REFERENCES[key], value.get("name") or value.get("secretName") or value.get("claimName", "")


def outlook(api: Api, pod: Object, owner: Owner) -> Iterator[str]:
    """Raises if a new pod could not start, or if the old pod's end would delete a volume."""
    template = owner.controller["spec"]["template"]["spec"]
    wanted = set(_required([template.get(key) for key in ("containers", "initContainers", "volumes")]))
    held = {one for one in _required(pod["spec"].get("volumes")) if one[0] == "persistentvolumeclaims"}
    # A StatefulSet's claim templates take the place of volumes with their names.
    replaced = {one["metadata"]["name"] for one in owner.controller["spec"].get("volumeClaimTemplates") or []}
    wanted -= set(_required([one for one in template.get("volumes") or [] if one["name"] in replaced]))
    for resource, name in sorted(one for one in wanted | held if one[0] in KINDS):
        try:
            needed = found(api, resource, name, pod["metadata"]["namespace"])
        except RefusedError as refusal:
            yield f"Could not check that the {KINDS[resource]} {name} is there: {refusal}"
            continue
        if needed and needed["metadata"].get("deletionTimestamp"):
            raise NotComingBackError(
                pod, f"its {KINDS[resource]} {name} is being deleted, and would go with it"
            )
        if not needed and (resource, name) in wanted:
            raise NotComingBackError(
                pod, f"there is no {KINDS[resource]} {name}, so a new pod could not start"
            )
    if secrets := sorted(name for resource, name in wanted if resource == "secrets"):
        yield f"gpunode reads no Secret, so check that these are still there: {', '.join(secrets)}."
