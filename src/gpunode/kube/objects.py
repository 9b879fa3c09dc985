"""What any Kubernetes object says of itself."""

from typing import Any

Object = dict[str, Any]

_HELM_RELEASE = "meta.helm.sh/release-name"
_OPERATOR_KINDS = ("ClusterPolicy", "NVIDIADriver")


def name_of(one: Object) -> str:
    """With its namespace, if it has one."""
    return "/".join(filter(None, [one["metadata"].get("namespace"), one["metadata"]["name"]]))


def labels_of(one: Object) -> dict[str, str]:
    return one["metadata"].get("labels") or {}


def annotations_of(one: Object) -> dict[str, str]:
    return one["metadata"].get("annotations") or {}


def controller_of(one: Object) -> Object | None:
    """The reference to it."""
    return next((ref for ref in one["metadata"].get("ownerReferences") or [] if ref.get("controller")), None)


def keeper_of(one: Object) -> str | None:
    """Who would undo a change to it, in words: Helm or the GPU Operator."""
    if any(ref["kind"] in _OPERATOR_KINDS for ref in one["metadata"].get("ownerReferences") or []):
        return "the GPU Operator"
    if release := annotations_of(one).get(_HELM_RELEASE):
        return f"the Helm release {release}"
    manager = labels_of(one).get("app.kubernetes.io/managed-by", "").lower()
    return {"helm": "Helm", "gpu-operator": "the GPU Operator"}.get(manager)
