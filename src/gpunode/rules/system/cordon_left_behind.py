from collections.abc import Iterator
from functools import partial

from gpunode.model.edits import Edit, NoCureError, Uncordon
from gpunode.model.kubernetes import has_kubelet
from gpunode.model.node import Node
from gpunode.model.snapshot.workloads import Membership
from gpunode.rules.rule import EVERY_PART, Fault, NotCheckedError, Rule


def _cure(node: Node, cluster: Membership) -> list[Edit]:
    if node.snapshot.journal.at_work:
        raise NoCureError("The run that is changing this host still needs it.")
    if cluster.cordon_is_claimed_until:
        raise NoCureError(
            f"The run that placed it may be draining until {cluster.cordon_is_claimed_until}. "
            f"Run again then, or if that run is dead, `kubectl uncordon {cluster.node}`."
        )
    if not node.engines_answer and not node.snapshot.journal.unfinished:
        raise NoCureError("It stays until the engine answers.")
    return [Uncordon()]


def check(node: Node) -> Iterator[Fault]:
    cluster = node.snapshot.cluster
    if cluster and cluster.error and has_kubelet(node.snapshot):
        raise NotCheckedError("this host's Node could not be looked up")
    if cluster and cluster.has_our_cordon:
        yield Fault(
            f"Node {cluster.node} is still cordoned by gpunode.",
            "Lift the cordon.",
            partial(_cure, node, cluster),
        )


RULE = Rule(
    id="cordon-left-behind",
    severity="warning",
    meaning="An earlier run drained this host's Node, and did not get to lift its cordon.",
    breaks="No new pod is scheduled on this Node.",
    sign="`kubectl get node NAME -o yaml` shows `unschedulable: true` with gpunode's annotation.",
    remedy="`gpunode apply` lifts it once the engine answers.",
    avoid="`kubectl uncordon` while a run is still changing the host: pods would land on an engine that is "
    "about to restart.",
    symptoms=(),
    cured="yes",
    check=check,
    needs="host",
    needs_gpu=False,
    parts=EVERY_PART,
)
