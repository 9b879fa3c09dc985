"""Whether the user has permitted what would disrupt running workloads, or change packages."""

from collections.abc import Iterable

from gpunode.model.edits import Disruption, Edit, InstallToolkit
from gpunode.model.kubernetes import has_kubelet
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot

UNDRAINED = "set gpu_drain=false to go on undrained"


def calls_for_drain(snapshot: Snapshot, settings: Settings, edits: Iterable[Edit]) -> bool:
    disrupts = any(isinstance(edit, Disruption) and edit.disrupts_workloads for edit in edits)
    return disrupts and settings.drain and has_kubelet(snapshot)


def refusal(snapshot: Snapshot, settings: Settings, edits: Iterable[Edit]) -> str | None:
    """Return why these edits may not be made, with every setting that it would take to permit them."""
    edits = list(edits)
    disruptions = [edit for edit in edits if isinstance(edit, Disruption)]
    installs = [
        f"The fix installs release {edit.release} of the toolkit, which no revert undoes."
        for edit in edits
        if isinstance(edit, InstallToolkit)
    ]
    needed = (["packages"] if installs else []) + (["disrupt"] if disruptions else [])
    reasons = []
    if not set(needed) <= set(settings.allow):
        whole = ",".join(dict.fromkeys([*settings.allow, *needed]))
        reasons.append(f"To permit that, set gpu_allow={whole}.")
    if calls_for_drain(snapshot, settings, disruptions):
        cluster = snapshot.cluster
        if not settings.kubeconfig:
            reasons.append(f"This host runs a kubelet: set gpu_kubeconfig to drain it first, or {UNDRAINED}.")
        elif cluster and (blockers := [cluster.error] if cluster.error else cluster.blockers):
            causes = "; ".join(blocker.rstrip(".") for blocker in blockers)
            reasons.append(f"This host cannot be drained: {causes}. Fix that, or {UNDRAINED}.")
    return " ".join([*installs, *map(str, disruptions), *reasons]) if reasons else None
