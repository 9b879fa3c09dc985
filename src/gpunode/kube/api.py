"""Requests to one cluster, as plain JSON. Any number of threads or greenlets may share an `Api`."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from gpunode.kube.credentials import expiry_of
from gpunode.kube.errors import NOT_FOUND, RefusedError, UnavailableError, failure
from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import FIELD_MANAGER, ClusterError
from gpunode.kube.objects import Object
from gpunode.kube.resources import Query, path_of

if TYPE_CHECKING:
    from websocket import WebSocket

    from gpunode.kube.connection import ApiConnection

REQUEST_SECONDS = 15.0
PAGE_SIZE = 250
LIST_ATTEMPTS = 3
GONE = 410
JSON, MERGE_PATCH = "application/json", "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

# These come by the thousand, and nothing asks who wrote their fields.
_LISTED_WITHOUT_MANAGERS = ("pods", "replicasets", "jobs", "events")
_METHODS = {"get": "GET", "list": "GET", "create": "POST", "patch": "PATCH", "delete": "DELETE"}


class Api:
    """A client of one cluster. Resources are named as in RBAC rules, such as "nodes" or "pods/eviction"."""

    def __init__(self, read: Callable[[], Context]) -> None:
        """The context comes from `read`, at first use."""
        self.seconds: float | None = None
        self._read = read
        self._context: Context | None = None
        self._connection: ApiConnection | None = None
        self._connecting = threading.Lock()

    @property
    def context(self) -> Context:
        with self._connecting:
            # Read once: a `kubectl config use-context` must not move a run to another cluster.
            if self._context is None:
                self._context = self._read()
            return self._context

    def version(self) -> str:
        data = self._send("get", "/version", "/version", None)
        try:
            return str(json.loads(data)["gitVersion"])
        except (ValueError, LookupError, TypeError):
            raise self._not_kubernetes() from None

    def get(self, resource: str, name: str, namespace: str = "") -> Object:
        return self.request("get", resource, name, namespace)

    def find(self, resource: str, name: str, namespace: str = "") -> Object | None:
        """Return the object, or None if it does not exist."""
        try:
            return self.get(resource, name, namespace)
        except RefusedError as refusal:
            if refusal.code != NOT_FOUND:
                raise
            return None

    def apply(
        self,
        resource: str,
        manifest: Object,
        dry_run: bool = False,
        manager: str = FIELD_MANAGER,
        force: bool = False,
    ) -> Object:
        """Write the manifest by server-side apply. Only `force` takes a field from another manager."""
        metadata = manifest["metadata"]
        query = {"fieldManager": manager, "fieldValidation": "Strict"}
        query |= {"force": "true"} if force else {}
        query |= {"dryRun": "All"} if dry_run else {}
        target = path_of(resource, metadata["name"], metadata.get("namespace", ""), query)
        return self._object(self._send("patch", resource, target, manifest, APPLY_PATCH))

    def items(self, resource: str, namespace: str = "", **selectors: str) -> Iterator[Object]:
        """List a resource, by default in all namespaces. All its pages show the same moment."""
        for _ in range(LIST_ATTEMPTS):
            try:
                return iter(self._all_pages(resource, namespace, selectors))
            except RefusedError as refusal:
                if refusal.code != GONE:
                    raise
        raise UnavailableError(
            f"the list of {resource} from the API server at {self.context.address} expired {LIST_ATTEMPTS} "
            f"times before gpunode could read all of it ({GONE}). "
            "Try again when the server or the network is less busy"
        )

    def _all_pages(self, resource: str, namespace: str, selectors: Mapping[str, str]) -> list[Object]:
        query = {**selectors, "limit": str(PAGE_SIZE)}
        found: list[Object] = []
        while True:
            page = self.request("list", resource, namespace=namespace, query=query)
            for item in page["items"] or []:
                if resource in _LISTED_WITHOUT_MANAGERS:
                    item["metadata"].pop("managedFields", None)
                found.append(item)
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return found

    def patch(self, resource: str, name: str, changes: Object) -> Object:
        """Send a JSON merge patch."""
        return self.request("patch", resource, name, body=changes, query={"fieldManager": FIELD_MANAGER})

    def request(
        self,
        verb: str,
        resource: str,
        name: str = "",
        namespace: str = "",
        body: Object | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Object:
        target, form = path_of(resource, name, namespace, query), MERGE_PATCH if verb == "patch" else JSON
        return self._object(self._send(verb, resource, target, body, form))

    def open_exec(self, pod: str, namespace: str, query: Query) -> "WebSocket":
        """Start a command in a pod, and return its stream, which speaks `v4.channel.k8s.io`."""
        return self._connect().open_websocket(path_of("pods/exec", pod, namespace, query))

    def _send(self, verb: str, resource: str, target: str, body: Object | None, form: str = JSON) -> bytes:
        request = (_METHODS[verb], target, body, self.seconds or REQUEST_SECONDS)
        connection = self._connect()
        code, data = connection.send(*request, form)
        if code == 401:  # A plugin's token can expire within one drain.
            connection = self._connect(expired=connection)
            code, data = connection.send(*request, form)
        if code >= 300:
            expiry = expiry_of(connection.token) if code == 401 else ""
            raise failure(code, _kubernetes_object(data), self.context, verb, resource, expiry)
        return data

    def _object(self, data: bytes) -> Object:
        if answer := _kubernetes_object(data):
            return answer
        raise self._not_kubernetes()

    def _not_kubernetes(self) -> ClusterError:
        return ClusterError(f"the server at {self.context.address} is not a Kubernetes API server")

    def _connect(self, expired: "ApiConnection | None" = None) -> "ApiConnection":
        context = self.context
        with self._connecting:
            if self._connection is None or self._connection is expired:
                from gpunode.kube.connection import ApiConnection

                self._connection = ApiConnection(context)
            return self._connection


def _kubernetes_object(data: bytes) -> Object:
    try:
        answer = json.loads(data)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) and "kind" in answer and "metadata" in answer else {}
