"""The change to one object: tried by a dry run, then applied unless the object has changed."""

import difflib
from dataclasses import dataclass
from typing import Any, Literal

from gpunode.cluster.setup import yaml_text
from gpunode.kube.api import Api
from gpunode.kube.errors import NOT_FOUND, RefusedError
from gpunode.kube.nodes import FIELD_MANAGER, ClusterError
from gpunode.kube.objects import Object, annotations_of, controller_of, keeper_of, labels_of, name_of

_TRIES = 4
_RESOURCES = {
    "RuntimeClass": "runtimeclasses",
    "Node": "nodes",
    "ConfigMap": "configmaps",
    "DaemonSet": "daemonsets",
}
_BOOKKEEPING = ("managedFields", "resourceVersion", "generation", "creationTimestamp", "uid")
_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")
_OUR_VARIABLES = ("CONFIG_FILE", "DEVICE_LIST_STRATEGY", "NVIDIA_")
_DEPLOYERS = {
    "objectset.rio.cattle.io/hash": "the deploy controller of k3s or RKE2",
    "k0s.k0sproject.io/stack": "the manifest deployer of k0s",
    "addonmanager.kubernetes.io/mode": "the cluster's add-on manager",
}

Action = Literal["create", "change", "none", "leave"]


class ChangedError(ClusterError):
    def __init__(self, subject: str) -> None:
        super().__init__(f"{subject} has changed since the diff was made")


@dataclass(frozen=True)
class Step:
    manifest: Object
    before: Object | None
    action: Action
    diff: str = ""
    reason: str = ""  # Why it is left alone.
    falls_short: bool = False  # Whether leaving it alone leaves something undone that was asked for.

    @property
    def subject(self) -> str:
        return f"{self.manifest['kind']} {name_of(self.manifest)}"

    @property
    def writes(self) -> bool:
        return self.action in ("create", "change")

    def starts_from(self, found: Object | None) -> bool:
        """A status comes and goes with heartbeats and pods, and is no change."""
        return _identity(self.before) == _identity(found)


def left(manifest: Object, before: Object | None, reason: str, falls_short: bool = False) -> Step:
    return Step(manifest, before, "leave", reason=reason, falls_short=falls_short)


def owner_of(one: Object) -> str | None:
    """In words. None if gpunode applied it, and nobody has adopted it since."""
    marks = {**labels_of(one), **annotations_of(one)}
    if keeper := keeper_of(one) or next((who for mark, who in _DEPLOYERS.items() if mark in marks), None):
        return keeper
    if controller := controller_of(one):
        return f"the {controller['kind']} {controller['name']}"
    writers = [entry for entry in one["metadata"].get("managedFields", []) if not entry.get("subresource")]
    if any((entry.get("manager"), entry["operation"]) == (FIELD_MANAGER, "Apply") for entry in writers):
        return None
    return f"the field manager {writers[0].get('manager', '')}" if writers else "someone else"


def tried(api: Api, manifest: Object, before: Object | None) -> Step:
    """The server validates it, admits it and says what would come of it, but stores nothing."""
    step = Step(manifest, before, "none")
    if before and before["metadata"].get("deletionTimestamp"):
        return left(manifest, before, "it is being deleted", falls_short=True)
    try:
        now, after = _send(api, step, dry_run=True)
    except RefusedError as refusal:
        if conflict := refusal.causes.get("FieldManagerConflict"):
            return left(manifest, before, f"another field manager has set a field ({conflict})", True)
        raise
    old, new = (yaml_text.dump(_shown(_content(one))).splitlines(True) if one else [] for one in (now, after))
    diff = "".join(list(difflib.unified_diff(old, new))[2:])
    return Step(manifest, now, "create" if now is None else "change" if diff else "none", diff)


def apply(api: Api, step: Step) -> None:
    if step.before is None and _fetch(api, step.manifest):  # An apply cannot ask that there be none.
        raise ChangedError(step.subject)
    _send(api, step, dry_run=False)


def _send(api: Api, step: Step, dry_run: bool) -> tuple[Object | None, Object]:
    """With the uid, an object that has gone is not made again. With the version, no change is overlooked."""
    now = step.before
    for _ in range(_TRIES):
        pins = {key: now["metadata"][key] for key in ("uid", "resourceVersion")} if now else {}
        pinned = {**step.manifest, "metadata": {**step.manifest["metadata"], **pins}}
        try:
            return now, api.apply(_RESOURCES[step.manifest["kind"]], pinned, dry_run)
        except RefusedError as refusal:
            if refusal.code == 403 or now is None:
                raise
            found = _fetch(api, step.manifest)
            if found and found["metadata"]["resourceVersion"] == pins["resourceVersion"]:
                raise
            if not step.starts_from(found):
                break
            now = found
    raise ChangedError(step.subject)


def _fetch(api: Api, manifest: Object) -> Object | None:
    metadata = manifest["metadata"]
    try:
        return api.get(_RESOURCES[manifest["kind"]], metadata["name"], metadata.get("namespace", ""))
    except RefusedError as refusal:
        if refusal.code != NOT_FOUND:
            raise
        return None


def _identity(one: Object | None) -> tuple[str, Object] | None:
    return None if one is None else (one["metadata"]["uid"], _content(one))


def _content(one: Object) -> Object:
    """The items of a list have no kind."""
    metadata = {key: value for key, value in one["metadata"].items() if key not in _BOOKKEEPING}
    rest = {key: value for key, value in one.items() if key not in _NOT_CONTENT}
    return {"metadata": metadata, **rest}


def _shown(value: Any, key: str = "") -> Any:
    """Without the annotations and variables of others, which may hold a credential."""
    if isinstance(value, list):
        return [_shown(one) for one in value if key != "env" or one["name"].startswith(_OUR_VARIABLES)]
    if not isinstance(value, dict):
        return value
    if key == "annotations":
        return {name: text for name, text in value.items() if name.startswith(FIELD_MANAGER + "/")}
    shown = {name: _shown(one, name) for name, one in value.items()}
    return {name: one for name, one in shown.items() if one != {}}
