"""The types of a cluster rule and of its results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpunode.rules.rule import RuleText, Severity

if TYPE_CHECKING:
    from gpunode.rules.cluster.model.view import ClusterView

CLUSTER = "(cluster)"  # The name of its report, which no Node can have.
NO_HOST = "the Node's host was not read (add --read-hosts, or give the host in TARGET)"
READ_HOSTS = "Run this check again with --read-hosts, or with the GPU hosts in TARGET"


@dataclass(frozen=True)
class SettingFix:
    """A fix that `gpunode apply` makes only when a setting asks for it."""

    setting: str
    change: str  # What the setting does, in words that follow "gpunode does not".
    follow_up: str  # What is left for the user, in words that follow "and then".
    is_in_target: bool  # Whether the Node's host is one of this run's.

    @property
    def next_step(self) -> str:
        where = "" if self.is_in_target else " with the Node's host in TARGET"
        return (
            f"gpunode does not {self.change} unless you ask. "
            f"Run `gpunode apply --data {self.setting}`{where}, and then {self.follow_up}."
        )


@dataclass(frozen=True)
class ClusterFault:
    evidence: str
    remedy: str
    node: str = ""  # The Node that has it; empty for the cluster as a whole.
    severity: Severity | None = None  # Where this case differs from the rule's.
    breaks: str | None = None
    setting_fix: SettingFix | None = None  # Shown in place of the remedy.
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
