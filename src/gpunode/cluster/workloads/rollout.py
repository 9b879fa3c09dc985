"""What follows when a workload's template is patched."""

from collections.abc import Iterator

from gpunode.kube.objects import Object, controller_of, manager_of


def _stops_none_first(deployment: Object) -> bool:
    strategy = deployment["spec"].get("strategy", {})
    rolling = {"maxUnavailable": "25%", "maxSurge": "25%", **strategy.get("rollingUpdate", {})}
    most = rolling["maxUnavailable"]
    if isinstance(most, str):
        most = deployment["spec"].get("replicas", 1) * int(most.rstrip("%")) // 100
    return strategy.get("type") != "Recreate" and most == 0 and rolling["maxSurge"] not in (0, "0%")


def notices(workload: Object) -> Iterator[str]:
    spec = workload["spec"]
    if spec.get("paused"):
        yield "It is paused, so the probes take effect once it is resumed."
    elif spec.get("updateStrategy", {}).get("type") == "OnDelete":
        yield "Its strategy is OnDelete, so each pod gets the probes when it is next made."
    else:
        yield "Applying the patch restarts its pods."
    if workload["kind"] == "Deployment" and _stops_none_first(workload):
        yield (
            "Its rollout starts a new pod before it stops an old one, and so waits for ever unless a GPU is "
            "free. If none is, set its strategy to maxSurge: 0 and maxUnavailable: 1 first."
        )
    above = controller_of(workload)
    if manager := manager_of(workload) or (above and f"the {above['kind']} {above['name']}"):
        yield f"It belongs to {manager}, which may undo the patch: put the probes in its values too."
