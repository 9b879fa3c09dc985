"""Cordoning and draining a Node."""

import shlex
import time
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from os.path import expanduser

from gpunode.kube import pods, retries
from gpunode.kube.api import Api
from gpunode.kube.choice import SETTING, Choice
from gpunode.kube.cordon import Cordon
from gpunode.kube.eviction import Evictions, pods_on
from gpunode.kube.nodes import Claim, ClusterError, ClusterNode, DrainError, parse_node

# How long a failed drain tries to lift its cordon. Someone may be waiting on a Ctrl-C.
UNDO_SECONDS = 15.0
# From the end of a drain until the host's journal shows the run.
HANDOVER_SECONDS = 180


class Cluster:
    """The drains in one cluster. Nothing is read until the first call."""

    def __init__(self, kubeconfig: str | None, context: str | None, api: Api | None = None) -> None:
        """With no `kubeconfig`, it is the cluster that kubectl would use."""
        self._kubeconfig, self._context = kubeconfig, context
        self._api = api or Api(Choice(kubeconfig, context, SETTING).read)

    def nodes(self) -> list[ClusterNode]:
        return [parse_node(node) for node in self._api.items("nodes")]

    def blockers(self, name: str) -> list[str]:
        """Return the reasons why a drain would be refused, without changing anything."""
        self._api.get("nodes", name)  # A Node that does not exist has no pods either.
        return pods.blockers(pods_on(self._api, name))

    def resident_pods(self, name: str) -> list[str]:
        return [str(pod) for pod in pods_on(self._api, name) if pod.is_resident]

    def drain(self, name: str, seconds: float, log: Callable[[str], None], revision: int = 0) -> list[str]:
        """Leave the Node cordoned and empty, and return the evicted pods. Any other end lifts our cordon."""
        claim = Claim(datetime.now(timezone.utc) + timedelta(seconds=seconds + HANDOVER_SECONDS), revision)
        deadline = time.monotonic() + seconds
        cordon, evictions = Cordon(self._api, name), Evictions(self._api, name, log)
        try:
            with retries.until(deadline):
                if found := self.blockers(name):
                    raise ClusterError(" ".join(found))
                log(cordon.place(claim))
            evictions.empty_node(deadline)
        except Exception as error:
            state_left = self._undo(name, cordon, evictions)
            cause = str(error) if isinstance(error, ClusterError) else repr(error)
            message = f"cannot drain Node {name}: {cause.rstrip('.')}. {state_left}"
            raise DrainError(message, evictions.evicted) from error
        except BaseException:
            log(f"the drain of Node {name} was interrupted. {self._undo(name, cordon, evictions)}")
            raise
        return evictions.evicted

    def uncordon(self, name: str, seconds: float = 120) -> bool:
        """Lift our own cordon, and say whether there was one. Waits `seconds` for a server that is down."""
        return Cordon(self._api, name).lift(seconds)

    def _undo(self, name: str, cordon: Cordon, evictions: Evictions) -> str:
        """Lift the cordon, and return sentences on the state that is left."""
        sentences = []
        if evictions.evicted:
            sentences.append(f"These pods were already evicted: {pods.listed(evictions.evicted)}.")
        if evictions.perhaps_evicted:
            sentences.append(
                "These pods may have been evicted, but the API server did not answer: "
                f"{pods.listed(evictions.perhaps_evicted)}."
            )
        sentences = sentences or ["No pod was evicted."]
        try:
            if cordon.may_be_ours and cordon.lift(UNDO_SECONDS):
                sentences.append("The cordon was lifted.")
        except ClusterError as error:
            sentences.append(
                f"The Node is still cordoned ({error}). To uncordon it, run `{self._by_hand(name)}`."
            )
        return " ".join(sentences)

    def _by_hand(self, name: str) -> str:
        context = ["--context", self._context] if self._context else []
        kubeconfig = ["--kubeconfig", expanduser(self._kubeconfig)] if self._kubeconfig else []
        return shlex.join(["kubectl", *kubeconfig, *context, "uncordon", name])
