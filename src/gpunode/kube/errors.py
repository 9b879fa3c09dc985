"""Failed requests, sorted by what a caller can do about them."""

import re
from collections.abc import Mapping
from typing import Any

from gpunode.kube.kubeconfig import Context
from gpunode.kube.nodes import ClusterError
from gpunode.kube.resources import group_of

NOT_FOUND, CONFLICT, TOO_MANY_REQUESTS = 404, 409, 429


class UnavailableError(ClusterError):
    """The server is down or busy, so it is worth asking again. A write may have gone through."""


class CutOffError(UnavailableError):
    """The connection ended before an answer came."""

    def __init__(self, message: str, was_sent: bool) -> None:
        super().__init__(message)
        self.was_sent = was_sent  # Whether the server may have got the request.


class RefusedError(ClusterError):
    """The server answered, and refused the request."""

    def __init__(self, message: str, code: int, causes: Mapping[str, str]) -> None:
        super().__init__(message)
        self.code = code
        self.causes = causes  # The server's explanations, by their `reason`.


class TwoBudgetsError(ClusterError):
    """The eviction API cannot decide on a pod that several budgets select."""


def failure(
    code: int, status: Mapping[str, Any], context: Context, verb: str, resource: str, expiry: str
) -> ClusterError:
    """Build a failed request's error. `status` is the body (empty from a proxy); `expiry` is the token's."""
    server = f"the API server at {context.address}"
    said = one_line(status.get("message", "no reason given"))
    causes = {
        cause.get("reason", ""): one_line(cause.get("message", ""))
        for cause in status.get("details", {}).get("causes", [])
    }
    text = f"{server} refused to {verb} {resource} ({code}): {said}"
    if code == 401:
        why = f"the token expired at {expiry}" if expiry else "they are wrong or have expired"
        text = (
            f"{server} did not accept the kubeconfig's credentials (401): {why}. "
            f"Renew the credentials of the context {context.name} in {context.user_file}"
        )
    elif code == 403 and resource == "pods/exec" and re.search("cannot (get|create) resource", said):
        # A server checks `get` for a websocket, and from 1.35 `create` too.
        text = "the kubeconfig's user needs the RBAC verbs `get` and `create` on `pods/exec`"
    elif code == 403 and f"cannot {verb} resource" in said:
        group = f"the API group `{group_of(resource)}`" if group_of(resource) else "the core API group"
        text = f"the kubeconfig's user needs the RBAC verb `{verb}` on `{resource}` in {group} (403): {said}"
    elif code == 500 and "more than one PodDisruptionBudget" in said:
        return TwoBudgetsError(text)
    elif code >= 500 or (code == TOO_MANY_REQUESTS and resource != "pods/eviction"):
        return UnavailableError(text)
    return RefusedError(text, code, causes)


def one_line(text: object, most: int = 400) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())[:most]
