"""The processes that hold the GPUs, and the containers that they run in."""

import re
from collections import ChainMap

from gpunode.model.snapshot.gpus import GpuProcess
from gpunode.model.snapshot.model import Snapshot


def workload_of(process: GpuProcess, snapshot: Snapshot) -> str | None:
    """Return the name of the process's innermost container. A kind node's pods are inside the node."""
    snapshots = [snapshot, *(node.snapshot for node in snapshot.kind_nodes if node.snapshot)]
    known = ChainMap(*(seen.workloads_by_id for seen in reversed(snapshots)))
    for parent, part in reversed(re.findall(r"([^/]*)(?=/([^/]+))", process.cgroup)):
        if long_id := re.search(r"[0-9a-f]{64}", part):
            return known[long_id[0]].name if long_id[0] in known else f"container {long_id[0][:12]}"
        if part in known and known[part].namespace == parent:  # ctr lets the user choose the id.
            return known[part].name
    return None


def jobs(snapshot: Snapshot) -> list[str]:
    """Return what uses the GPUs. Where NVML lists no processes, any container with GPUs may be a job."""
    names = []
    for gpu in snapshot.driver.nvml.gpus if snapshot.driver else []:
        if gpu.health is None or gpu.health.processes is None:
            names += [workload.name for workload in snapshot.workloads if workload.has_gpu_devices]
            names.append(f"whatever uses GPU {gpu.index}")
            continue
        for process in gpu.health.processes:
            names.append(workload_of(process, snapshot) or f"{process.name} (pid {process.pid})".strip())
    return list(dict.fromkeys(names))


def all_work(snapshot: Snapshot) -> tuple[str, ...]:
    """Return what a reboot would stop: every container, and whatever else uses the GPUs."""
    examined = snapshot.gpu_containers.containers if snapshot.gpu_containers else []
    containers = {workload.id: workload.name for workload in snapshot.workloads}
    containers |= {container.id: container.name for container in examined}
    return tuple(dict.fromkeys([*containers.values(), *jobs(snapshot)]))
