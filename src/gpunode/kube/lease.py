"""The Lease that lets one Node of a cluster be repaired at a time.

Nobody takes it over from a holder, even one that has long been silent: that repair has an unknown result.
"""

import secrets
import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from gpunode.kube.api import Api
from gpunode.kube.errors import CONFLICT, RefusedError
from gpunode.kube.objects import Object, annotations_of
from gpunode.kube.own_node import AS_THE_WATCH, WATCH_MANAGER

STOP_ANNOTATION = "gpunode/stopped"
DURATION_SECONDS = 120
_MICRO_TIME = "%Y-%m-%dT%H:%M:%S.%fZ"


@dataclass(frozen=True)
class Obstacle:
    """Why the Lease cannot be taken."""

    text: str
    needs_a_person: bool


BUSY = Obstacle("The repair waits for its turn, because another Node is being repaired.", False)


class Lease:
    def __init__(self, api: Api, name: str, node: str) -> None:
        """The Lease is in the namespace of the pod, or of the kubeconfig's context."""
        self._api, self._name, self._node = api, name, node
        # A pod that starts again must not mistake the hold of its predecessor for its own.
        self._identity = f"{node}_{secrets.token_hex(4)}"

    def obstacle(self) -> Obstacle | None:
        return self._obstacle(self._find() or {"metadata": {}})

    def take(self) -> Obstacle | None:
        """Take the Lease, or return why that cannot be done."""
        lease = self._find() or self._create()
        if obstacle := self._obstacle(lease):
            return obstacle
        times = {"acquireTime": _now(), "renewTime": _now(), "leaseDurationSeconds": DURATION_SECONDS}
        try:
            self._write(lease, {"holderIdentity": self._identity, **times})
        except RefusedError as refusal:
            if refusal.code != CONFLICT:
                raise
            return BUSY
        return None

    def renew(self) -> None:
        self._write_if_held({"renewTime": _now()})

    def release(self) -> None:
        self._write_if_held({"holderIdentity": None})

    def stop(self, failure: str) -> None:
        """Keep every Node from taking the Lease, whoever holds it now, until a person deletes it."""
        self._create({STOP_ANNOTATION: f"The repair of Node {self._node} failed. {failure}"})

    def how_to_resume(self) -> str:
        command = shlex.join(["kubectl", "-n", self._api.context.namespace, "delete", "lease", self._name])
        return f"No Node is repaired until you run `{command}`."

    def _obstacle(self, lease: Object) -> Obstacle | None:
        spec = lease.get("spec", {})
        if failure := annotations_of(lease).get(STOP_ANNOTATION):
            return Obstacle(f"{self.how_to_resume()} {failure}", True)
        if spec.get("holderIdentity") in (None, "", self._identity):
            return None
        if "renewTime" in spec:
            renewed = datetime.strptime(spec["renewTime"], _MICRO_TIME).replace(tzinfo=timezone.utc)
            if datetime.now(timezone.utc) - renewed < timedelta(seconds=DURATION_SECONDS):
                return BUSY
        holder = spec["holderIdentity"].partition("_")[0]
        return Obstacle(
            f"{self.how_to_resume()} The watch on Node {holder} fell silent during a repair, whose result is "
            "unknown. Check that Node and its cordon first.",
            True,
        )

    def _find(self) -> Object | None:
        return self._api.find("leases", self._name, self._api.context.namespace)

    def _create(self, annotations: dict[str, str] | None = None) -> Object:
        """Make the Lease by an apply, since RBAC cannot limit a plain create to one name."""
        metadata = {
            "name": self._name,
            "namespace": self._api.context.namespace,
            "annotations": annotations or {},
        }
        manifest = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
        # Under one manager, a Node that is late in making the Lease would drop another's annotation.
        manager = f"{WATCH_MANAGER}-stop" if annotations else WATCH_MANAGER
        return self._api.apply("leases", manifest, manager=manager, force=True)

    def _write_if_held(self, spec: Object) -> None:
        lease = self._find()
        if lease and lease.get("spec", {}).get("holderIdentity") == self._identity:
            self._write(lease, spec)

    def _write(self, lease: Object, spec: Object) -> None:
        """Patch the Lease. The server refuses that if anyone has written it since it was read."""
        changes = {"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]}, "spec": spec}
        self._api.request("patch", "leases", self._name, self._api.context.namespace, changes, AS_THE_WATCH)


def _now() -> str:
    return f"{datetime.now(timezone.utc):{_MICRO_TIME}}"
