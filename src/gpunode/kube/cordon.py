"""Setting and lifting our own cordon, and nobody else's.

Each write names the resourceVersion that it was decided on, so the server refuses it (409) if anyone has
changed the Node since. It is then decided again.
"""

import time

from gpunode.kube import retries
from gpunode.kube.api import Api
from gpunode.kube.errors import CONFLICT, NOT_FOUND, RefusedError, UnavailableError
from gpunode.kube.nodes import (
    CORDON_ANNOTATION,
    FIELD_MANAGER,
    Claim,
    ClusterError,
    cordon_owners,
    has_our_mark,
    parse_node,
)
from gpunode.kube.objects import Object

RETRY_SECONDS = 1.0
# A server that has just started refuses everyone until it has loaded its roles and tokens.
STARTUP_SECONDS = 10.0

_RACES = 10


class Cordon:
    def __init__(self, api: Api, node: str) -> None:
        self._api = api
        self._node = node
        self.may_be_ours = False  # Set before the write, whose answer may never come.

    def place(self, claim: Claim) -> str:
        """Cordon the Node unless someone else has, and return a line for the log."""
        for _ in range(_RACES):
            node = self._api.get("nodes", self._node)
            state = parse_node(node)
            self.may_be_ours = False
            if state.has_our_cordon:  # It was there before this drain, so a failed one leaves it.
                if self._write(node, mark=str(claim), spec={}):
                    return f"Node {self._node} already has gpunode's cordon"
                continue
            if state.is_cordoned:
                return f"Node {self._node} was cordoned by someone else, and will stay cordoned"
            self.may_be_ours = True
            try:
                if self._write(node, mark=str(claim), spec={"unschedulable": True}):
                    return f"cordoned Node {self._node}"
            except RefusedError:
                self.may_be_ours = False
                raise
        raise self._too_busy()

    def lift(self, seconds: float) -> bool:
        """Lift our cordon, and return whether there was one. Retry while the API server restarts."""
        deadline = time.monotonic() + seconds
        refused_since = None
        self.may_be_ours = False
        while True:
            try:
                with retries.until(deadline):
                    return self._lift_once()
            except UnavailableError:
                refused_since = None
                if time.monotonic() >= deadline:
                    raise
            except RefusedError as error:
                if error.code == NOT_FOUND:
                    return False
                refused_since = refused_since or time.monotonic()
                give_up = min(deadline, refused_since + STARTUP_SECONDS)
                if error.code not in (401, 403) or time.monotonic() >= give_up:
                    raise
            time.sleep(RETRY_SECONDS)

    def _lift_once(self) -> bool:
        for _ in range(_RACES):
            node = self._api.get("nodes", self._node)
            if not has_our_mark(node):
                return self.may_be_ours  # If so, an earlier write went through and its answer was lost.
            self.may_be_ours = parse_node(node).has_our_cordon
            if not self.may_be_ours and FIELD_MANAGER in cordon_owners(node):
                # Someone has joined our cordon by server-side apply. When they let go, it is ours again.
                return False
            if self._write(node, mark=None, spec={"unschedulable": None} if self.may_be_ours else {}):
                return self.may_be_ours
            self.may_be_ours = False
        raise self._too_busy()

    def _write(self, node: Object, mark: str | None, spec: Object) -> bool:
        """Patch the Node's annotation and spec. Return False if another write came first."""
        metadata = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "annotations": {CORDON_ANNOTATION: mark},
        }
        try:
            self._api.patch("nodes", self._node, {"metadata": metadata, "spec": spec})
        except RefusedError as error:
            if error.code == CONFLICT:
                return False
            raise
        return True

    def _too_busy(self) -> ClusterError:
        return UnavailableError(
            f"gpunode tried {_RACES} times to update Node {self._node}, but something else changed the Node "
            "each time"
        )
