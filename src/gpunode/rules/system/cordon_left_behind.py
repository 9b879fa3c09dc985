from collections.abc import Iterator
from functools import partial

from gpunode.model.edits import Edit, NoSafeFixError, Uncordon
from gpunode.model.host_state import HostState
from gpunode.model.kubernetes import has_kubelet
from gpunode.model.snapshot.workloads import Membership
from gpunode.rules.rule import EVERY_PART, Fault, NotCheckedError, Rule


def _fix(host: HostState, cluster: Membership) -> list[Edit]:
    if host.snapshot.journal.at_work:
        raise NoSafeFixError("The run that is changing this host still needs it.")
    if cluster.cordon_is_claimed_until:
        raise NoSafeFixError(
            f"The run that placed it may be draining until {cluster.cordon_is_claimed_until}. "
            f"Run again then, or if that run is dead, `kubectl uncordon {cluster.node}`."
        )
    if not host.engines_answer and not host.snapshot.journal.unfinished:
        raise NoSafeFixError("It stays until the engine answers.")
    return [Uncordon()]


def check(host: HostState) -> Iterator[Fault]:
    cluster = host.snapshot.cluster
    if cluster and cluster.error and has_kubelet(host.snapshot):
        raise NotCheckedError("this host's Node could not be looked up")
    if cluster and cluster.has_our_cordon:
        evidence = f"Node {cluster.node} is still cordoned by gpunode."
        yield Fault(evidence, "Lift the cordon.", partial(_fix, host, cluster))


RULE = Rule(
    id="cordon-left-behind",
    severity="warning",
    meaning="An earlier run drained this host's Node, and did not get to lift its cordon.",
    breaks="No new pod is scheduled on this Node.",
    sign="`kubectl get node NAME -o yaml` shows `unschedulable: true` with gpunode's annotation.",
    remedy="`gpunode apply` lifts it once the engine answers.",
    avoid="`kubectl uncordon` while a run is still changing the host: pods would land on an engine that is "
    "about to restart.",
    fixed="yes",
    check=check,
    needs="host",
    needs_gpu=False,
    parts=EVERY_PART,
)
