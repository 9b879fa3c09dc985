"""Requests to one cluster, as plain JSON. Any number of threads or greenlets may share an `Api`."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from gpunode.kube.credentials import Login, expiry_of, read_login
from gpunode.kube.errors import CONFLICT, NOT_FOUND, CutOffError, RefusedError, UnavailableError, failure
from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import FIELD_MANAGER, ClusterError
from gpunode.kube.objects import Object
from gpunode.kube.resources import Query, path_of
from gpunode.kube.retries import Retries

if TYPE_CHECKING:
    from websocket import WebSocket

    from gpunode.kube.connection import Answer, ApiConnection

REQUEST_SECONDS = 15.0
PAGE_SIZE = 250
LIST_ATTEMPTS = 3
UNAUTHORIZED, GONE = 401, 410
JSON, MERGE_PATCH = "application/json", "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

# These come by the thousand, and nothing asks who wrote their fields.
_LISTED_WITHOUT_MANAGERS = ("pods", "replicasets", "jobs", "events")
_METHODS = {"get": "GET", "list": "GET", "create": "POST", "patch": "PATCH", "delete": "DELETE"}


class Api:
    """A client of one cluster. Resources are named as in RBAC rules, such as "nodes" or "pods/eviction"."""

    def __init__(self, read: Callable[[], Context]) -> None:
        """The context comes from `read`, at first use."""
        self.seconds: float | None = None  # A limit for each answer, and for the waits between retries.
        self._read = read
        self._context: Context | None = None
        self._signed_in: tuple[ApiConnection, Login] | None = None
        self._failure: ClusterError | None = None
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
        """Start a command in a pod, and return its stream, which speaks `v4.channel.k8s.io`.

        Reads have no timeout. A handshake that is cut off is not repeated, since the command may have begun.
        """
        target = path_of("pods/exec", pod, namespace, query)
        stream = self._ask("create", "pods/exec", lambda via, *how: via.upgrade(*how, target)).stream
        if stream is None:
            raise self._not_kubernetes()
        return stream

    def _send(self, verb: str, resource: str, target: str, body: Object | None, form: str = JSON) -> bytes:
        return self._ask(
            verb, resource, lambda via, *how: via.send(*how, _METHODS[verb], target, body, form)
        ).data

    def _ask(
        self, verb: str, resource: str, attempt: Callable[["ApiConnection", Login, float], "Answer"]
    ) -> "Answer":
        """Make a request until it succeeds, or until another attempt would be unsafe or in vain."""
        connection, login = self._sign_in()
        retries, is_read, is_renewed = Retries(self.seconds), _METHODS[verb] == "GET", False
        doubt = None
        while True:
            try:
                answer = attempt(connection, login, self.seconds or REQUEST_SECONDS)
            except CutOffError as error:
                if (is_read or not error.was_sent) and retries.wait_after_cut_off():
                    continue
                raise
            if answer.code < 300:
                return answer
            if answer.code == UNAUTHORIZED and not is_renewed:  # A token can be revoked before it expires.
                (connection, login), is_renewed = self._sign_in(refused=login), True
                continue
            expiry = expiry_of(login.token) if answer.code == UNAUTHORIZED else ""
            failed = failure(
                answer.code, _kubernetes_object(answer.data), self.context, verb, resource, expiry
            )
            if doubt and answer.code in (NOT_FOUND, CONFLICT):
                raise doubt  # The write may have run into its own first attempt.
            is_for_the_drain = isinstance(failed, RefusedError) and "DisruptionBudget" in failed.causes
            if is_for_the_drain or not retries.wait_as_asked(answer.code, answer.retry_after):
                raise failed
            if answer.code >= 500 and not is_read and resource != "pods/exec":
                doubt = failed
            connection, login = self._sign_in()

    def _object(self, data: bytes) -> Object:
        if answer := _kubernetes_object(data):
            return answer
        raise self._not_kubernetes()

    def _not_kubernetes(self) -> ClusterError:
        return ClusterError(f"the server at {self.context.address} is not a Kubernetes API server")

    def _sign_in(self, refused: Login | None = None) -> "tuple[ApiConnection, Login]":
        """Return the connection and the credentials, which are read anew if they are due or were refused."""
        earlier_failure = self._failure
        context = self.context
        with self._connecting:
            if self._failure is not earlier_failure and self._failure:
                raise self._failure  # All who waited for one run of a plugin share its end.
            if not self._signed_in or self._signed_in[1] is refused or time.time() >= self._signed_in[1].due:
                try:
                    self._signed_in = self._renewed(context)
                except ClusterError as error:
                    # A file can be missing or half written while it is being replaced.
                    if not self._signed_in or self._signed_in[1].is_from_plugin:
                        self._failure = error
                        raise
            return self._signed_in

    def _renewed(self, context: Context) -> "tuple[ApiConnection, Login]":
        from gpunode.kube.connection import ApiConnection

        login = read_login(context)
        if self._signed_in and self._signed_in[1].keys == login.keys:
            return self._signed_in[0], login
        return ApiConnection(context, login.keys), login


def _kubernetes_object(data: bytes) -> Object:
    try:
        answer = json.loads(data)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) and "kind" in answer and "metadata" in answer else {}
