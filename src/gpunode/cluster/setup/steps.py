"""The steps of a setup: each is tried by a dry run, then applied unless its object has changed."""

import difflib
from dataclasses import dataclass, field
from typing import Any, Literal

from gpunode.cluster.setup import yaml_text
from gpunode.kube.api import Api
from gpunode.kube.errors import RefusedError
from gpunode.kube.nodes import FIELD_MANAGER, ClusterError
from gpunode.kube.objects import Object, annotations_of, controller_of, labels_of, manager_of, name_of
from gpunode.kube.resources import resource_of

OUR_LABELS = {"app.kubernetes.io/managed-by": "gpunode"}

_TRIES = 4
_BOOKKEEPING = ("managedFields", "resourceVersion", "generation", "creationTimestamp", "uid")
_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")
_OUR_VARIABLES = ("CONFIG_FILE", "DEVICE_LIST_STRATEGY", "NVIDIA_")
_DEPLOYERS = {
    "objectset.rio.cattle.io/hash": "the deploy controller of k3s or RKE2",
    "k0s.k0sproject.io/stack": "the manifest deployer of k0s",
    "addonmanager.kubernetes.io/mode": "the cluster's add-on manager",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
}
_FIELD_MANAGERS = {"argocd-controller": "Argo CD", "kustomize-controller": "Flux"}

Action = Literal["create", "change", "none", "leave"]
Result = Literal["applied", "not-applied", "unknown"]


class ChangedError(ClusterError):
    def __init__(self, subject: str) -> None:
        super().__init__(
            f"{subject} changed after the diff was shown. Run the command again to see a new diff"
        )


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
        """Return whether `found` is still the object planned from. Its ever-changing status is ignored."""
        return _identity(self.before) == _identity(found)


@dataclass
class Setup:
    steps: list[Step] = field(default_factory=list)  # In the order of their writes.
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Other than steps that fall short.
    differences: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)  # By subject, of the writes that were begun.

    @property
    def writes(self) -> list[Step]:
        return [step for step in self.steps if step.writes]

    @property
    def manifests(self) -> list[Object]:
        """All that gpunode would own. A Node is never among them, since a prune would delete it."""
        owned = (step.manifest for step in self.steps if step.action != "leave")
        return [manifest for manifest in owned if manifest["kind"] != "Node"]

    @property
    def falls_short(self) -> bool:
        return bool(self.problems) or any(step.falls_short for step in self.steps)

    def result_of(self, step: Step) -> Result:
        return self.results.get(step.subject, "not-applied")

    def require_unchanged(self, fresh: "Setup") -> None:
        """Raise if a fresh plan differs from this one, as when another device plugin has appeared."""
        now = {step.subject: step for step in fresh.steps}
        for step in self.writes:
            again = now.get(step.subject)
            if again and again.action == "leave":
                raise ClusterError(
                    "the cluster changed after the diff was shown, and gpunode must now leave "
                    f"{step.subject} alone: {again.reason}"
                )
            if again is None or not step.starts_from(again.before) or again.manifest != step.manifest:
                alone = [other for other in fresh.steps if other.action == "leave" and again is None]
                because = "".join(
                    f" ({step.reason})" for step in alone if step.manifest["kind"] == "DaemonSet"
                )
                raise ChangedError(f"the cluster{because}" if because else step.subject)

    def write(self, api: Api) -> None:
        """Apply the steps up to the first failure. `results` is always current, even after an interrupt."""
        for step in self.writes:
            self.results[step.subject] = "unknown"
            try:
                apply(api, step)
            except (RefusedError, ChangedError):
                self.results[step.subject] = "not-applied"
                raise
            self.results[step.subject] = "applied"


def left(manifest: Object, before: Object | None, reason: str, falls_short: bool = False) -> Step:
    """Return a step that leaves the object alone, for this reason."""
    return Step(manifest, before, "leave", reason=reason, falls_short=falls_short)


def owner_of(obj: Object) -> str | None:
    """Name the object's owner, or return None if gpunode applied it and nobody has adopted it since."""
    marks = {**labels_of(obj), **annotations_of(obj)}
    if manager := manager_of(obj) or next((who for mark, who in _DEPLOYERS.items() if mark in marks), None):
        return manager
    if controller := controller_of(obj):
        return f"the {controller['kind']} {controller['name']}"
    writers = [entry for entry in obj["metadata"].get("managedFields", []) if not entry.get("subresource")]
    for entry in writers:
        if entry.get("manager") in _FIELD_MANAGERS:
            return _FIELD_MANAGERS[entry["manager"]]
    if any((entry.get("manager"), entry["operation"]) == (FIELD_MANAGER, "Apply") for entry in writers):
        return None
    return f"the field manager {writers[0].get('manager', '')}" if writers else "someone else"


def is_ours(obj: Object) -> bool:
    """Return whether gpunode applied the object, or printed it for its owner to apply."""
    is_printed = OUR_LABELS.items() <= labels_of(obj).items() and not manager_of(obj)
    return is_printed or not owner_of(obj)


def compared(manifest: Object, before: Object | None) -> Step:
    """Plan a step without asking the server, which takes the right to write even for a dry run."""
    if before is None:
        return Step(manifest, None, "create")
    return Step(manifest, before, "none" if _holds(before, _content(manifest)) else "change")


def _holds(found: Any, wanted: Any) -> bool:
    """Return whether `found` is `wanted`, but for the keys that the server and others have added."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        return all(_holds(found.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(found, list):
        return len(found) == len(wanted) and all(map(_holds, found, wanted))
    return bool(found == wanted)


def tried(api: Api, manifest: Object, before: Object | None) -> Step:
    """Plan a step by a dry run, in which the server validates and admits the object but stores nothing."""
    step = Step(manifest, before, "none")
    if before and before["metadata"].get("deletionTimestamp"):
        return left(manifest, before, "it is being deleted", falls_short=True)
    try:
        now, after = _send(api, step, dry_run=True)
    except RefusedError as refusal:
        if conflict := refusal.causes.get("FieldManagerConflict"):
            return left(manifest, before, f"another field manager owns one of its fields ({conflict})", True)
        raise
    old, new = (yaml_text.dump(_shown(_content(obj))).splitlines(True) if obj else [] for obj in (now, after))
    diff = "".join(list(difflib.unified_diff(old, new))[2:])
    return Step(manifest, now, "create" if now is None else "change" if diff else "none", diff)


def apply(api: Api, step: Step) -> None:
    """Write the step. Raise ChangedError if the object has changed since its dry run."""
    if step.before is None and _fetch(api, step.manifest):  # An apply cannot ask that there be none.
        raise ChangedError(step.subject)
    _send(api, step, dry_run=False)


def _send(api: Api, step: Step, dry_run: bool) -> tuple[Object | None, Object]:
    """Apply the manifest, and return the object before and after.

    The uid is pinned so that a deleted object is not made again, and the version so that no change is missed.
    """
    now = step.before
    for _ in range(_TRIES):
        pins = {key: now["metadata"][key] for key in ("uid", "resourceVersion")} if now else {}
        pinned = {**step.manifest, "metadata": {**step.manifest["metadata"], **pins}}
        try:
            if step.manifest["kind"] == "Node":
                # A server-side apply would drop the label that an earlier run set and this one does not name.
                query = {"fieldManager": FIELD_MANAGER} | ({"dryRun": "All"} if dry_run else {})
                return now, api.request("patch", "nodes", name_of(pinned), body=pinned, query=query)
            return now, api.apply(resource_of(step.manifest["kind"]), pinned, dry_run)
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
    return api.find(resource_of(manifest["kind"]), metadata["name"], metadata.get("namespace", ""))


def _identity(obj: Object | None) -> tuple[str, Object] | None:
    return None if obj is None else (obj["metadata"]["uid"], _content(obj))


def _content(obj: Object) -> Object:
    """Return the object without status, bookkeeping and kind. The items of a list have no kind."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
    rest = {key: value for key, value in obj.items() if key not in _NOT_CONTENT}
    return {"metadata": metadata, **rest}


def _shown(value: Any, key: str = "") -> Any:
    """Return the value without other people's annotations and variables, which may hold a credential."""
    if isinstance(value, list):
        return [_shown(item) for item in value if key != "env" or item["name"].startswith(_OUR_VARIABLES)]
    if not isinstance(value, dict):
        return value
    if key == "annotations":
        return {name: text for name, text in value.items() if name.startswith(FIELD_MANAGER + "/")}
    shown = {name: _shown(child, name) for name, child in value.items()}
    return {name: child for name, child in shown.items() if child != {}}
