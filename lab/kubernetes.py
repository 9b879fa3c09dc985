"""A real Kubernetes API, and objects to put in it."""

import tempfile
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from lab.commands import LabError, wait_until
from lab.control_plane import ControlPlane
from lab.endpoint import Endpoint

Object = dict[str, Any]

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_OWNER_VERSIONS = {"Job": "batch/v1", "Node": "v1"}


class Api:
    """What can be asked of any of the lab's API servers."""

    _plane: Endpoint

    @property
    def kubeconfig(self) -> Path:
        return self._plane.kubeconfig

    def request(self, method: str, path: str, body: object = None, manager: str = "lab") -> Object:
        """As the admin. A PATCH is a merge patch, and `manager` is the writer's name in managedFields."""
        return self._plane.request(method, path, body, manager)

    def add_node(
        self, name: str, system_uuid: str, control_plane: bool = False, ready: bool = True, boot_id: str = ""
    ) -> Object:
        # A kubelet sets this label. On a Node made with no field at all, the server never records owners.
        labels = {"kubernetes.io/hostname": name}
        if control_plane:
            labels["node-role.kubernetes.io/control-plane"] = ""
        status = {
            "nodeInfo": {"systemUUID": system_uuid, "bootID": boot_id},
            "addresses": [{"type": "Hostname", "address": name}],
            "conditions": [{"type": "Ready", "status": str(ready)}],
        }
        node = {"metadata": {"name": name, "labels": labels}, "status": status}
        return self.request("POST", "/api/v1/nodes", node)

    def add_pod(
        self,
        name: str,
        node: str,
        owner: str | None = "ReplicaSet",
        labels: Mapping[str, str] | None = None,
        namespace: str = "default",
        phase: str = "Running",
        spec: Mapping[str, Any] | None = None,
        owner_name: str | None = None,
    ) -> Object:
        """`owner` is its controller's kind. "Node" makes the mirror of a static pod."""
        metadata: Object = {"name": name, "labels": dict(labels or {})}
        if owner is not None:
            metadata["ownerReferences"] = [_controller(owner, owner_name or name)]
        if owner == "Node":
            metadata["annotations"] = {"kubernetes.io/config.mirror": name}
        pods = f"/api/v1/namespaces/{namespace}/pods"
        full_spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}], **(spec or {})}
        self.request("POST", pods, {"metadata": metadata, "spec": full_spec})
        # Budgets guard only pods that are running and ready.
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(phase == "Running")}]}
        return self.request("PATCH", f"{pods}/{name}/status", {"status": status})

    def add_budget(
        self, name: str, labels: Mapping[str, str], allowed: int, namespace: str = "default"
    ) -> None:
        """A PodDisruptionBudget over the pods that have these labels."""
        spec = {"minAvailable": 1, "selector": {"matchLabels": dict(labels)}}
        self.request("POST", _budgets(namespace), {"metadata": {"name": name}, "spec": spec})
        self.allow_disruptions(name, allowed, namespace)

    def allow_disruptions(self, budget: str, allowed: int, namespace: str = "default") -> None:
        status = {
            "observedGeneration": 1,
            "disruptionsAllowed": allowed,
            "desiredHealthy": 1,
            "currentHealthy": 1 + allowed,
            "expectedPods": 1 + allowed,
        }
        self.request("PATCH", f"{_budgets(namespace)}/{budget}/status", {"status": status})

    def set_cordon(self, node: str, cordoned: bool) -> None:
        """The write that `kubectl cordon` or `kubectl uncordon` makes."""
        self.request(
            "PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": cordoned or None}}, "kubectl"
        )

    def node(self, name: str) -> Object:
        return self.request("GET", f"/api/v1/nodes/{name}")

    def pods(self, node: str) -> list[Object]:
        return list(self.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={node}")["items"])

    def remove_pod(self, pod: Object) -> None:
        metadata = pod["metadata"]
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        self.request("DELETE", f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}", options)

    def limited_kubeconfig(self, rules: Sequence[Mapping[str, Sequence[str]]]) -> Path:
        """For a new user with a token, who may do only what these ClusterRole rules allow."""
        name = f"user-{uuid.uuid4().hex[:8]}"
        named = {"metadata": {"name": name}}
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        self.request("POST", accounts, named)
        # The server learns of roles a moment after they are stored. This rule shows when it has.
        beacon = {"nonResourceURLs": [f"/{name}"], "verbs": ["get"]}
        self.request("POST", f"{_RBAC}/clusterroles", {**named, "rules": [*rules, beacon]})
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        }
        self.request("POST", f"{_RBAC}/clusterrolebindings", {**named, **binding})
        if not wait_until(lambda: self._may_get(f"system:serviceaccount:default:{name}", f"/{name}"), 30):
            raise LabError(f"the role of {name} did not take effect")
        token = self.request("POST", f"{accounts}/{name}/token", {"spec": {}})["status"]["token"]
        return self._plane.write_kubeconfig(name, {"token": token})

    def _may_get(self, user: str, path: str) -> bool:
        review = {"spec": {"user": user, "nonResourceAttributes": {"path": path, "verb": "get"}}}
        answer = self.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return bool(answer["status"]["allowed"])


class ApiServer(Api):
    """There is no controller manager, scheduler or kubelet.

    Nothing replaces an evicted pod, and a budget allows what it was last told to, less the evictions since.
    """

    _plane: ControlPlane

    def __init__(self) -> None:
        self.finishes_deletions = True
        """Whether a terminating pod goes away, as it does once its kubelet has stopped it."""

    def __enter__(self) -> "ApiServer":
        cleanup = self._cleanup = ExitStack()
        try:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpunode-lab-")))
            self._plane = ControlPlane(folder)
            self._plane.create(cleanup)
            closing = threading.Event()
            kubelet = threading.Thread(target=self._play_kubelet, args=[closing], daemon=True)
            kubelet.start()
            cleanup.callback(kubelet.join)
            cleanup.callback(closing.set)
        except BaseException:
            cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Return once the API server is ready. Its address and its objects outlive a `stop`."""
        self._plane.start_api_server()

    def stop(self) -> None:
        self._plane.stop_api_server()

    def clear(self) -> None:
        """Remove every pod, budget and Node."""
        for pod in self.request("GET", "/api/v1/pods")["items"]:
            with suppress(LabError):  # The kubelet may be quicker.
                self.remove_pod(pod)
        budgets = self.request("GET", "/apis/policy/v1/poddisruptionbudgets")["items"]
        for namespace in {budget["metadata"]["namespace"] for budget in budgets}:
            self.request("DELETE", _budgets(namespace))
        self.request("DELETE", "/api/v1/nodes")

    def _play_kubelet(self, closing: threading.Event) -> None:
        while not closing.wait(0.1):
            with suppress(LabError):  # The server may be stopped, or the pod gone.
                for pod in self.request("GET", "/api/v1/pods")["items"]:
                    if self.finishes_deletions and "deletionTimestamp" in pod["metadata"]:
                        self.remove_pod(pod)


def _controller(kind: str, name: str) -> Object:
    return {
        "apiVersion": _OWNER_VERSIONS.get(kind, "apps/v1"),
        "kind": kind,
        "name": name,
        "uid": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind}/{name}")),
        "controller": True,
    }


def _budgets(namespace: str) -> str:
    return f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
