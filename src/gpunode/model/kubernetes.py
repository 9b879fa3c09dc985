"""A host's part in a Kubernetes cluster, whichever engine runs its pods."""

from gpunode.model.snapshot.model import Snapshot
from gpunode.model.snapshot.reads import Reads

KUBELET_UNITS = (
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "k0sworker.service",
    "k0scontroller.service",
    "snap.microk8s.daemon-kubelite.service",
)
STATIC_PODS = ("/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/manifests/etcd.yaml")
READS = Reads(
    paths=tuple(("stamp", path) for path in STATIC_PODS),
    units=tuple(unit for unit in KUBELET_UNITS if not unit.startswith(("k3s", "rke2"))),
    processes="kubelet|kubelite|kube-apiserver|etcd",
    flags=("root-dir",),
)


def _runs(snapshot: Snapshot, *names: str) -> bool:
    return any(process.name in names for process in snapshot.processes) or any(
        unit.meant_to_run for name, unit in snapshot.units.items() if name in names
    )


def has_kubelet(snapshot: Snapshot) -> bool:
    has_k3s = any(unit.meant_to_run for name, unit in snapshot.units.items() if name.startswith("k3s"))
    is_a_node = bool(snapshot.cluster and snapshot.cluster.node)
    return has_k3s or is_a_node or _runs(snapshot, "kubelet", "kubelite", *KUBELET_UNITS)


def has_control_plane_parts(snapshot: Snapshot) -> bool:
    """Return whether it has an API server or etcd, apart from k3s and k0s, whose engines know their peers."""
    agent = snapshot.units.get("rke2-agent.service")
    is_agent = agent is not None and agent.active == "active"  # Then the server's unit cannot start.
    others = (process.name for process in snapshot.processes if process.unit != "k0scontroller.service")
    return (
        not {"kube-apiserver", "etcd"}.isdisjoint(others)
        or (_runs(snapshot, "rke2-server.service") and not is_agent)
        or any(snapshot.change_times.get(path) is not None for path in STATIC_PODS)
        or any(is_api_server(workload.name) for workload in snapshot.workloads)
    )


def has_kubelet_down(snapshot: Snapshot) -> bool:
    units = (snapshot.units.get(name) for name in KUBELET_UNITS)
    return any(unit and unit.active != "active" and (unit.meant_to_run or unit.enabled) for unit in units)


def is_api_server(workload: str) -> bool:
    return workload.startswith("kube-system/") and workload.endswith("/kube-apiserver")


def api_pause(snapshot: Snapshot, unit: str, has_no_peer: bool = False) -> str:
    """Return a notice of what restarting this unit does to the cluster's API."""
    cluster = snapshot.cluster
    servers = cluster.control_plane_nodes if cluster and cluster.is_control_plane else 0
    if has_no_peer or servers == 1:
        return f"Restarting {unit} pauses the cluster's only API server until it is back."
    pause = f"Restarting {unit} pauses an API server."
    unknown = (
        "If it is the only one, or a peer outside this run is down, the cluster has no API until it is back. "
        "With gpu_kubeconfig, gpunode asks the cluster first."
    )
    return pause if servers else f"{pause} {unknown}"
