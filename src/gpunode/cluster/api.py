"""Requests to one cluster, as plain JSON. Any number of threads or greenlets may share an `Api`."""

import json
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from gpunode.cluster.failures import failure
from gpunode.cluster.kubeconfig import Context, read_context
from gpunode.cluster.nodes import FIELD_MANAGER, ClusterError

if TYPE_CHECKING:
    from gpunode.cluster.connection import Connection

Object = dict[str, Any]

REQUEST_SECONDS = 15.0
PAGE_SIZE = 250

_METHODS = {"get": "GET", "list": "GET", "create": "POST", "patch": "PATCH"}


class Api:
    """A resource is named as in an RBAC rule, such as "nodes" or "pods/eviction"."""

    def __init__(self, kubeconfig: str, context: str | None) -> None:
        self.kubeconfig = kubeconfig
        self.context_name = context
        self._context: Context | None = None
        self._connection: Connection | None = None
        self._connecting = threading.Lock()

    def get(self, resource: str, name: str) -> Object:
        return self.request("get", resource, name)

    def items(self, resource: str, **selectors: str) -> Iterator[Object]:
        """From all namespaces."""
        query = {**selectors, "limit": str(PAGE_SIZE)}
        while True:
            page = self.request("list", resource, query=query)
            yield from page["items"] or []
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    def patch(self, resource: str, name: str, changes: Object) -> Object:
        """A JSON merge patch."""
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
        kind, _, subresource = resource.partition("/")
        parts = [*(["namespaces", namespace] if namespace else []), kind, name, subresource]
        target = "/api/v1/" + "/".join(quote(part, safe="") for part in parts if part)
        target += f"?{urlencode(query)}" if query else ""

        context, connection = self._connect()
        code, data = connection.send(_METHODS[verb], target, body, REQUEST_SECONDS)
        if code == 401:  # A plugin's token can expire within one drain.
            context, connection = self._connect(expired=connection)
            code, data = connection.send(_METHODS[verb], target, body, REQUEST_SECONDS)

        answer = _kubernetes_object(data)
        if code >= 300:
            raise failure(code, answer, context.address, verb, resource)
        if not answer:
            raise ClusterError(f"what answers at {context.address} is not a Kubernetes API server")
        return answer

    def _connect(self, expired: "Connection | None" = None) -> "tuple[Context, Connection]":
        with self._connecting:
            # Read once: a `kubectl config use-context` must not move a run to another cluster.
            if self._context is None:
                self._context = read_context(self.kubeconfig, self.context_name)
            if self._connection is None or self._connection is expired:
                from gpunode.cluster.connection import Connection

                self._connection = Connection(self._context)
            return self._context, self._connection


def _kubernetes_object(data: bytes) -> Object:
    try:
        answer = json.loads(data)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) and "kind" in answer and "metadata" in answer else {}
