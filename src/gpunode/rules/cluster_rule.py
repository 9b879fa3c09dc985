"""The shape of a cluster's rule and of what it finds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpunode.rules.rule import RuleText, Severity

if TYPE_CHECKING:
    from gpunode.rules.cluster.model.view import ClusterView

CLUSTER = "(cluster)"  # The name of its report, which no Node can have.


@dataclass(frozen=True)
class ClusterFault:
    evidence: str
    remedy: str
    node: str = ""  # The Node that has it; empty for the cluster as a whole.
    severity: Severity | None = None  # Where this case differs from the rule's.
    breaks: str | None = None
    setting: str = ""  # The one with which `gpunode apply` would fix it.
    # A fault gives way to an error that explains its rule and spoils something that it rests on.
    # Both are Nodes and "namespace/pod"s, and are its own Node unless given.
    affects: tuple[str, ...] | None = None
    depends_on: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Unchecked:
    """For one Node, or for a part of the cluster, while the rule goes on with the rest."""

    reason: str  # A clause that follows "because".
    node: str = ""


Outcome = ClusterFault | Unchecked


@dataclass(frozen=True, kw_only=True)
class ClusterRule(RuleText):
    check: "Callable[[ClusterView], Iterable[Outcome]]"  # May raise `NotCheckedError`.
    of_nodes: bool = False  # It judges each GPU Node, and not the cluster as a whole.
