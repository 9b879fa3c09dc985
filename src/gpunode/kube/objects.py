"""Accessors for the metadata of any Kubernetes object."""

from typing import Any

Object = dict[str, Any]

_HELM_RELEASE = "meta.helm.sh/release-name"
_OPERATOR_KINDS = ("ClusterPolicy", "NVIDIADriver")


def name_of(obj: Object) -> str:
    """Return "namespace/name", or only the name if the object has no namespace."""
    return "/".join(filter(None, [obj["metadata"].get("namespace"), obj["metadata"]["name"]]))


def labels_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def controller_of(obj: Object) -> Object | None:
    """Return the owner reference to the object's controller."""
    return next((ref for ref in obj["metadata"].get("ownerReferences") or [] if ref.get("controller")), None)


def manager_of(obj: Object) -> str | None:
    """Name who would undo a change to the object: Helm or the GPU Operator."""
    if any(ref["kind"] in _OPERATOR_KINDS for ref in obj["metadata"].get("ownerReferences") or []):
        return "the GPU Operator"
    if release := annotations_of(obj).get(_HELM_RELEASE):
        return f"the Helm release {release}"
    manager = labels_of(obj).get("app.kubernetes.io/managed-by", "").lower()
    return {"helm": "Helm", "gpu-operator": "the GPU Operator"}.get(manager)
