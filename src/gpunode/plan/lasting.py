"""The notice that a repair will not last, because the host forgets it or is replaced."""

from gpunode.kube.pools import POOLS
from gpunode.model.edits import Notice
from gpunode.plan.plan import Plan

OPENING = "This repair will not last"


def notices(plan: Plan) -> list[Notice]:
    """Return what will undo the plan's changes, and what would make them last."""
    snapshot = plan.host.snapshot
    pool = POOLS.get(snapshot.cluster.pool) if snapshot.cluster and plan.changes_host else None
    causes = (
        [f"{pool.owner} replaces this Node with a new machine when it upgrades or scales"] if pool else []
    )
    if snapshot.is_etc_in_memory and any(path.startswith("/etc/") for path in plan.files):
        causes.append("this host keeps /etc in memory and forgets it at the next boot")
    if not causes:
        return []
    recipe = pool.recipe if pool else "the host's image"
    ways = [f"make the same change in {recipe}"] if recipe else []
    ways.append(
        "install gpunode's Helm chart with repair turned on for these rules"
        if plan.node_name
        else "run `gpunode apply @local -y` at each boot"
    )
    return [Notice(f"{OPENING}: {', and '.join(causes)}. To keep it, {', or '.join(ways)}.")]
