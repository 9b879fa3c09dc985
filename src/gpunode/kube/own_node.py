"""The one Node that a watch runs on: its condition, its events and its start-up taint."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from gpunode.kube.api import REQUEST_SECONDS, Api
from gpunode.kube.drain import Cluster
from gpunode.kube.errors import CONFLICT, RefusedError, UnavailableError
from gpunode.kube.nodes import CONTROL_PLANE_LABELS, ClusterNode, parse_node
from gpunode.kube.objects import Object

# Not the cordon's manager: an apply drops each field of its manager's that it leaves out.
WATCH_MANAGER = "gpunode-watch"
AS_THE_WATCH = {"fieldManager": WATCH_MANAGER}
EVENT_NAMESPACE = "default"  # Where Kubernetes keeps the events of objects that have no namespace.
_RACES = 10
_LONGEST_PREFIX = 200  # Of an event's name, which may have 253 characters.


@dataclass(frozen=True)
class Event:
    time: datetime
    reason: str
    message: str
    is_warning: bool = False


def timestamp(time: datetime) -> str:
    """Spell a time in UTC as the API does."""
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def has_taint(node: Object, key: str) -> bool:
    return any(taint["key"] == key for taint in node.get("spec", {}).get("taints", []))


class OwnNode(Cluster):
    """A cluster as one of its Nodes sees it. It never lists all Nodes, of which there may be thousands."""

    def __init__(self, name: str, kubeconfig: str | None, context: str | None) -> None:
        super().__init__(kubeconfig, context)
        self.name = name
        # A longer wait for retries would hold up the checks, and outlast the Lease that it renews.
        self._api.seconds = REQUEST_SECONDS

    @property
    def api(self) -> Api:
        return self._api

    def read(self) -> Object:
        return self.api.get("nodes/status", self.name)

    def nodes(self) -> list[ClusterNode]:
        """Return this Node, with its peers if it is in the control plane."""
        own = parse_node(self.read())
        labels = CONTROL_PLANE_LABELS if own.is_control_plane else []
        peers = [
            parse_node(node) for label in labels for node in self.api.items("nodes", labelSelector=label)
        ]
        return list({node.name: node for node in [*peers, own]}.values())

    def set_condition(self, condition: Object, annotations: dict[str, str]) -> Object:
        """Write one condition, and return the Node. A merge patch would replace all, Ready included."""
        metadata = {"name": self.name, "annotations": annotations}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": metadata,
            "status": {"conditions": [condition]},
        }
        # With force, or one edit of this condition by hand would block every later write.
        return self.api.apply("nodes/status", node, manager=WATCH_MANAGER, force=True)

    def record(self, event: Event, uid: str) -> None:
        """Create an event. Its name comes from its content, so sending it again makes no second one."""
        digest = hashlib.sha256(repr((self.name, event)).encode()).hexdigest()[:16]
        body = {
            "metadata": {"name": f"{self.name[:_LONGEST_PREFIX].rstrip('.-')}.{digest}"},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": uid},
            "source": {"component": WATCH_MANAGER, "host": self.name},
            "type": "Warning" if event.is_warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "firstTimestamp": timestamp(event.time),
            "lastTimestamp": timestamp(event.time),
            "count": 1,
        }
        try:
            self.api.request("create", "events", namespace=EVENT_NAMESPACE, body=body, query=AS_THE_WATCH)
        except RefusedError as refusal:
            if refusal.code != CONFLICT:
                raise

    def lift_taint(self, key: str) -> bool:
        """Remove the taints with this key, and return whether there was one.

        Taints can be written only as a whole list, so the write names the version that it was made from.
        """
        for _ in range(_RACES):
            node = self.read()
            if not has_taint(node, key):
                return False
            changes = {
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                "spec": {"taints": [taint for taint in node["spec"]["taints"] if taint["key"] != key]},
            }
            try:
                self.api.request("patch", "nodes", self.name, body=changes, query=AS_THE_WATCH)
                return True
            except RefusedError as refusal:
                if refusal.code != CONFLICT:
                    raise
        raise UnavailableError(f"something else changed Node {self.name} before each of {_RACES} writes")
