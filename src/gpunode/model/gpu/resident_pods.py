"""The pods that a drain leaves and that gpunode may restart: DaemonSet pods and static pods."""

from gpunode.model.edits import Edit, RestartContainer
from gpunode.model.gpu.container_health import manages_gpus
from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.workloads import GpuContainer


def is_resident(snapshot: Snapshot, container: GpuContainer) -> bool:
    """Return whether a drain leaves it. NVIDIA's DaemonSets are known by name, others by the cluster."""
    known = snapshot.cluster.resident_pods if snapshot.cluster else []
    return manages_gpus(container) or (container.is_pod and container.name.rpartition("/")[0] in known)


def restarts_after_reload(snapshot: Snapshot) -> list[Edit]:
    at_risk = set(snapshot.reload_would_cut_off)
    return [
        RestartContainer(container.name)
        for container in (snapshot.gpu_containers.containers if snapshot.gpu_containers else [])
        if container.scope in at_risk and is_resident(snapshot, container)
    ]
