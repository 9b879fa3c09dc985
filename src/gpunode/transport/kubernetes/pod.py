"""The life of the pod through which one Node is reached."""

import atexit
import contextlib
import secrets
import time
from functools import cache

import gevent
from gevent.lock import Semaphore
from pyinfra import logger

from gpunode.kube.api import Api
from gpunode.kube.errors import NOT_FOUND, RefusedError, UnavailableError
from gpunode.kube.nodes import FIELD_MANAGER, ClusterError
from gpunode.kube.objects import Object
from gpunode.kube.pod_facts import age, class_of, container_statuses, has_ended
from gpunode.kube.pods import SHELL, SHELL_LABELS
from gpunode.transport.kubernetes import manifest, obstacles
from gpunode.transport.kubernetes.manifest import PodChoices
from gpunode.transport.kubernetes.obstacles import RuntimeFailedError

START_SECONDS = 180  # With the pull of its image.
SANDBOX_SECONDS = 45  # For the engine to get as far as the image.
EVENTS_AFTER_SECONDS = 2  # Most pods have started by then.
PLAIN_HANDLERS = ("runc", "crun")
_AS_OURS = {"fieldManager": FIELD_MANAGER}
_SELECTOR = ",".join(f"{key}={value}" for key, value in SHELL_LABELS.items())


class ShellPod:
    """A pod that is created when it is needed, and again if it has ended while its host waited for a wave."""

    def __init__(self, api: Api, choices: PodChoices, listed_at: str | None) -> None:
        """`listed_at` is the server whose Node a selector matched."""
        self.api, self.node = api, choices.node
        self._choices, self._listed_at = choices, listed_at
        self._name = ""  # Set before the pod is created, since that answer may never come.
        self.default_runtime_error = ""  # Why the pod had to go under another runtime than the default.
        self._has_started = False
        self._class = choices.runtime_class
        self._has_own_class = False
        self._starting = Semaphore()

    @property
    def namespace(self) -> str:
        return self._choices.namespace or self.api.context.namespace

    def __str__(self) -> str:
        return f"{self.namespace}/{self._name}"

    def running(self) -> str:
        """Return the name of a pod that has started. Raise `ClusterError` with the reason why none can."""
        with self._starting:
            if not self._has_started:
                try:
                    self._start()
                except BaseException:
                    self.remove()
                    raise
                self._has_started = True
            return self._name

    def end_of(self, name: str) -> str | None:
        """Return how a pod has ended, or None if it has not or the cluster cannot say."""
        with contextlib.suppress(ClusterError):
            pod = self.api.find("pods", name, self.namespace)
            if not pod or "deletionTimestamp" in pod["metadata"]:
                return "was deleted"
            return "ended" if has_ended(pod) else None
        return None

    def recheck(self, problem: str, is_new: bool) -> None:
        """After an exec that failed, give up a pod that has ended or whose default runtime fails.

        Raise `ClusterError` if a new pod's container, which ran for a moment, has found that it cannot work.
        """
        with self._starting:
            if not self._has_started:
                return
            # The start of the next pod shows whether the default runtime is at fault.
            if self.end_of(self._name) or (obstacles.RUNTIME_FAILS_EXEC.search(problem) and not self._class):
                self.remove()
            elif is_new:
                with contextlib.suppress(UnavailableError):
                    pod = self.api.get("pods", self._name, self.namespace)
                    obstacles.refuse_stuck(pod, [], self._choices.image)

    def remove(self) -> None:
        """Delete the pod, and the RuntimeClass that was made for it."""
        name, has_class, self._name, self._has_started = self._name, self._has_own_class, "", False
        self._class, self._has_own_class = self._choices.runtime_class, False
        atexit.unregister(self.remove)
        try:
            if name:
                _delete(self.api, self.namespace, name, has_class)
        except ClusterError as error:
            logger.error(
                f"The pod {self.namespace}/{name} could not be deleted: {error}. "
                "It ends by itself within minutes, and a later run removes it."
            )

    def _start(self) -> None:
        node = self._find_node()
        _sweep(self.api, self.namespace)
        self.default_runtime_error = ""
        try:
            return self._create(node, handler=None)
        except RuntimeFailedError as failure:
            if self._choices.runtime_class:
                raise obstacles.of_chosen_class(failure) from None
            self.remove()
            self.default_runtime_error = str(failure)
        offered = [handler["name"] for handler in node.get("status", {}).get("runtimeHandlers") or []]
        handler = next((name for name in PLAIN_HANDLERS if name in offered), PLAIN_HANDLERS[0])
        try:
            return self._create(node, handler)
        except ClusterError as second:
            raise obstacles.of_both_runtimes(self.default_runtime_error, handler, second) from None

    def _find_node(self) -> Object:
        address = self.api.context.address
        if self._listed_at not in (None, address):
            raise ClusterError(
                f"the selector was looked up in the cluster at {self._listed_at}, but the inventory gives "
                f"this host the cluster at {address}. A selector is looked up before an inventory's data is "
                "read, so name the cluster in $KUBECONFIG or with --data gpu_kubeconfig=FILE"
            )
        # Other reads list the Nodes too, so this needs no further permission.
        node = next(self.api.items("nodes", fieldSelector=f"metadata.name={self.node}"), None)
        if node is None:
            raise ClusterError(
                f"the cluster at {address} has no Node named {self.node}. `kubectl get nodes` lists the "
                "names, and a label selector is written as @kubernetes/KEY=VALUE"
            )
        obstacles.refuse_unfit(node)
        return node

    def _create(self, node: Object, handler: str | None) -> None:
        """Create the pod and wait until it runs. With a `handler`, it runs under that and not the default."""
        name = self._name = f"{SHELL}-{secrets.token_hex(5)}"
        atexit.register(self.remove)  # pyinfra does not disconnect a host whose login was interrupted.
        if handler:
            self._choose_class(name, handler)
        pod = manifest.pod(name, self._choices, self._class)
        try:
            self.api.request("create", "pods", namespace=self.namespace, body=pod, query=_AS_OURS)
        except RefusedError as refusal:
            self._name = name if self._has_own_class else ""
            raise obstacles.of_refusal(refusal, self.namespace) from None
        self._wait_until_running(node)

    def _choose_class(self, name: str, handler: str) -> None:
        # A class with its own scheduling rules would have the kubelet reject the pod on other Nodes.
        classes = (found for found in self.api.items("runtimeclasses") if not found.get("scheduling"))
        names = (found["metadata"]["name"] for found in classes if found["handler"] == handler)
        self._class = next((found for found in names if not found.startswith(SHELL)), None)
        if not self._class:
            self._class, self._has_own_class = name, True
            try:
                body = manifest.runtime_class(name, handler)
                self.api.request("create", "runtimeclasses", body=body, query=_AS_OURS)
            except RefusedError:
                self._has_own_class = False
                raise

    def _wait_until_running(self, node: Object) -> None:
        began, pod, events = time.monotonic(), {}, []
        while (waited := time.monotonic() - began) < START_SECONDS:
            gevent.sleep(min(max(0.1, waited / 10), 2))
            with contextlib.suppress(UnavailableError):
                pod = self.api.get("pods", self._name, self.namespace)
                if any("running" in status.get("state", {}) for status in container_statuses(pod)):
                    return
                events = self._events(pod) if waited > EVENTS_AFTER_SECONDS else []
                obstacles.refuse_stuck(pod, events, self._choices.image)
                if waited > SANDBOX_SECONDS:
                    obstacles.refuse_slow(pod, events, SANDBOX_SECONDS, is_last_try=bool(self._class))
        raise obstacles.of_timeout(pod, node, events, START_SECONDS)

    def _events(self, pod: Object) -> list[Object]:
        """Return the pod's events. Only they tell that its sandbox cannot be made."""
        about = f"involvedObject.uid={pod['metadata']['uid']}"
        try:
            return list(self.api.items("events", self.namespace, fieldSelector=about))
        except RefusedError as refusal:
            return [{"type": "Warning", "message": f"its events cannot be read, because {refusal}"}]


def _delete(api: Api, namespace: str, name: str, has_own_class: bool) -> None:
    # With a grace period, the pod of a Node that is down would stay.
    targets = [("pods", namespace), *([("runtimeclasses", "")] if has_own_class else [])]
    for resource, place in targets:
        try:
            api.request("delete", resource, name, place, {"gracePeriodSeconds": 0})
        except RefusedError as refusal:
            if refusal.code != NOT_FOUND:
                raise


@cache
def _sweep(api: Api, namespace: str) -> None:
    """Delete what dead controllers have left: pods that have ended, and classes that no pod can have."""
    with contextlib.suppress(ClusterError):
        for pod in filter(has_ended, api.items("pods", namespace, labelSelector=_SELECTOR)):
            name = pod["metadata"]["name"]
            _delete(api, namespace, name, class_of(pod["spec"]) == name)
    with contextlib.suppress(ClusterError):
        for found in api.items("runtimeclasses", labelSelector=_SELECTOR):
            if age(found) > manifest.LONGEST_LIFE_SECONDS:
                api.request("delete", "runtimeclasses", found["metadata"]["name"])
