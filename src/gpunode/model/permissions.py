"""Whether the user has permitted what would disrupt running workloads, or change packages."""

from collections.abc import Iterable

from gpunode.model.edits import Disruption, Edit, InstallToolkit
from gpunode.model.kubernetes import has_kubelet
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import Snapshot

UNDRAINED = "To go on without a drain, set gpu_drain=false."


def calls_for_drain(snapshot: Snapshot, settings: Settings, edits: Iterable[Edit]) -> bool:
    disrupts = any(isinstance(edit, Disruption) and edit.disrupts_workloads for edit in edits)
    return disrupts and settings.drain and has_kubelet(snapshot)


def refusal(snapshot: Snapshot, settings: Settings, edits: Iterable[Edit]) -> str | None:
    """Return why these edits may not be made, with every setting that it would take to permit them."""
    return _refusal(snapshot, settings, list(edits), None, suggests_apply=False)


def fix_refusal(
    snapshot: Snapshot, settings: Settings, edits: Iterable[Edit], unrequested: str | None = None
) -> str | None:
    """Return `refusal` for a fix, with the command that permits it.

    `unrequested` is the id of the fix's rule, if `gpu_fix` must name it and does not.
    """
    return _refusal(snapshot, settings, list(edits), unrequested, suggests_apply=not settings.plan)


def _refusal(
    snapshot: Snapshot, settings: Settings, edits: list[Edit], unrequested: str | None, suggests_apply: bool
) -> str | None:
    disruptions = [edit for edit in edits if isinstance(edit, Disruption)]
    installs = [
        f"A revert cannot undo the installation of toolkit {edit.release}."
        for edit in edits
        if isinstance(edit, InstallToolkit)
    ]
    needed = (["packages"] if installs else []) + (["disrupt"] if disruptions else [])
    reasons, wanted, afterword = [], [], []
    if unrequested:
        reasons.append("gpunode makes this change only on request.")
        wanted.append(f"gpu_fix={unrequested}")
    if not set(needed) <= set(settings.allow):
        reasons = reasons or ["gpunode needs your permission for this change."]
        wanted.append(f"gpu_allow={','.join(dict.fromkeys([*settings.allow, *needed]))}")
    goal, where = "To allow the change,", ""
    if calls_for_drain(snapshot, settings, disruptions):
        cluster = snapshot.cluster
        if not settings.kubeconfig and not cluster:
            reasons.append("This host runs a kubelet, so gpunode must drain it first.")
            wanted.append("gpu_kubeconfig=FILE")
            where, afterword = ", where FILE is the cluster's kubeconfig", [UNDRAINED]
        elif cluster and (blockers := [cluster.error] if cluster.error else cluster.blockers):
            causes = "; ".join(blocker.rstrip(".") for blocker in blockers)
            reasons.append(f"This host cannot be drained: {causes}.")
            goal, afterword = "Clear what blocks the drain, and then", [UNDRAINED]
    if not reasons:
        return None
    if suggests_apply:
        step = f"run `{' --data '.join(['gpunode apply', *wanted])}`"
    else:
        step = f"set {' and '.join(wanted)}" if wanted else "run again"
    return " ".join([*installs, *map(str, disruptions), *reasons, f"{goal} {step}{where}.", *afterword])
