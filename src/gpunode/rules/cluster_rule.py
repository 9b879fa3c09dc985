"""The types of a cluster rule and of its results."""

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
    setting: str = ""  # The setting with which `gpunode apply` would fix it.
    # A fault is hidden by an error that explains its rule and affects something that the fault depends on.
    # Both tuples hold Node names and "namespace/pod"s, and default to the fault's own Node.
    affects: tuple[str, ...] | None = None
    depends_on: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Unchecked:
    """A Node, or a part of the cluster, that a rule could not check. The rule goes on with the rest."""

    reason: str  # A clause that follows "because".
    node: str = ""


Outcome = ClusterFault | Unchecked


@dataclass(frozen=True, kw_only=True)
class ClusterRule(RuleText):
    check: "Callable[[ClusterView], Iterable[Outcome]]"  # May raise `NotCheckedError`.
    fixed: str = "no"


class NodeRule(ClusterRule):
    """A rule that checks each GPU Node, and not the cluster as a whole."""
