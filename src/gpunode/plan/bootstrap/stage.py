"""One stage of a bootstrap, as it is planned from one snapshot."""

from dataclasses import dataclass
from typing import Literal

from gpunode.plan.bootstrap.actions import Action

StageName = Literal["preflight", "driver", "reboot", "toolkit", "runtime", "gpu_node"]


@dataclass(frozen=True)
class Blocker:
    evidence: str
    remedy: str


@dataclass(frozen=True)
class Stage:
    """One stage of a bootstrap, planned again from a new snapshot until it has no actions left.

    A stage therefore keeps no state of its own, and an interrupted one goes on from what the host shows.
    """

    name: StageName
    summary: str  # What it brings about, or why there is nothing to do.
    actions: tuple[Action, ...] = ()
    later: str = ""  # What more it will do that cannot be shown yet, and what that waits for.
    blockers: tuple[Blocker, ...] = ()  # With any in any stage, nothing is changed.
    notices: tuple[str, ...] = ()
    disruption: str = ""  # How it would disrupt running work, which takes permission and a drain.
    upgrades_kernel: bool = False  # That takes permission for the reboot that must follow.
