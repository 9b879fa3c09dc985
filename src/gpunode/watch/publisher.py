"""Keeps a Node's condition and events in step with the checks, at the least cost to the API server."""

import random
import time
from collections import deque

from gpunode.kube.nodes import ClusterError
from gpunode.kube.objects import Object, annotations_of
from gpunode.kube.own_node import Event, OwnNode, has_taint, timestamp
from gpunode.rules.registry import host_rules
from gpunode.watch.verdict import LONGEST_MESSAGE, Verdict, bounded, now

CONDITION = "GPUNodeProblem"
# The findings that have had their event, so that a new pod does not repeat it: "rule=severity,...".
ANNOUNCED = "gpunode/findings"
MOST_WAITING = 200  # Changes that are kept while the API server is away. The oldest are dropped.


class Publisher:
    def __init__(self, node: OwnNode, heartbeat_seconds: float) -> None:
        self._node, self._heartbeat_seconds = node, heartbeat_seconds
        self._seen: Object | None = None  # The Node, as the server last sent it.
        self._announced: dict[str, str] = {}
        self._waiting: deque[Verdict | Event] = deque(maxlen=MOST_WAITING)
        self._verdict: Verdict | None = None
        self._since, self._has_turned = "", False
        self._written: object = None
        self._heartbeat_due = 0.0

    def note(self, verdict: Verdict) -> None:
        """Take a check's verdict, for the next `send`."""
        earlier, self._verdict = self._verdict, verdict
        if verdict != earlier:
            self._waiting.append(verdict)
        if earlier is None or earlier.is_faulty != verdict.is_faulty:
            self._since, self._has_turned = timestamp(verdict.time), earlier is not None

    def tell(self, reason: str, message: str, is_warning: bool = False) -> None:
        """Take an event, for the next `send`."""
        self._waiting.append(Event(now(), reason, bounded(message), is_warning))

    def has_taint(self, key: str) -> bool:
        """Return whether the Node had the taint when it was last seen, which each heartbeat does."""
        return has_taint(self._node_as_seen(), key)

    def lift_taint(self, key: str) -> bool:
        was_there = self._node.lift_taint(key)
        self._node_as_seen()["spec"].pop("taints", None)  # Until the next heartbeat shows them again.
        return was_there

    def send(self, remark: str = "") -> None:
        """Write what is new, or a heartbeat that is due. After a `ClusterError`, the next call goes on.

        `remark` is put after the condition's message.
        """
        uid = self._node_as_seen()["metadata"]["uid"]
        try:
            self._send_events(uid)
        except ClusterError:  # Events may have a quota, or an etcd of their own that is down.
            self._send_condition(remark)
            raise
        self._send_condition(remark)

    def _node_as_seen(self) -> Object:
        if self._seen is None:
            self._seen = self._node.read()
            pairs = (pair.partition("=") for pair in annotations_of(self._seen).get(ANNOUNCED, "").split(","))
            self._announced = {rule: severity for rule, _, severity in pairs if rule in host_rules()}
        return self._seen

    def _send_events(self, uid: str) -> None:
        while self._waiting:
            item = self._waiting[0]
            if isinstance(item, Event):
                self._node.record(item, uid)
            else:
                for rule, event in item.changes_since(self._announced):
                    self._node.record(event, uid)
                    self._announced.pop(rule, None)
                    if rule in item.severities:
                        self._announced[rule] = item.severities[rule]
            self._waiting.popleft()

    def _send_condition(self, remark: str) -> None:
        verdict = self._verdict
        assert verdict
        if self._written is None and not self._has_turned:
            for earlier in self._node_as_seen().get("status", {}).get("conditions", []):
                if (earlier["type"], earlier["status"]) == (CONDITION, verdict.is_faulty):
                    self._since = earlier.get("lastTransitionTime") or self._since
        announced = ",".join(f"{rule}={severity}" for rule, severity in sorted(self._announced.items()))
        state = (verdict.is_faulty, verdict.reason, self._since, announced, remark)
        if state == self._written and time.monotonic() < self._heartbeat_due:
            return
        remark = bounded(remark, LONGEST_MESSAGE // 2)
        message = bounded(verdict.message, LONGEST_MESSAGE - len(remark.encode()) - 1)
        condition = {
            "type": CONDITION,
            "status": verdict.is_faulty,
            "reason": verdict.reason,
            "message": f"{message} {remark}".strip(),
            "lastHeartbeatTime": timestamp(verdict.time),
            "lastTransitionTime": self._since,
        }
        self._heartbeat_due = 0  # If the answer is lost, it is unknown what the Node says.
        self._seen = self._node.set_condition(condition, {ANNOUNCED: announced})
        self._written = state
        self._heartbeat_due = time.monotonic() + self._heartbeat_seconds * random.uniform(1, 1.2)
