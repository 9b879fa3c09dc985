"""The kubelet's cgroup driver. It may come from a flag, a file or the engine; its cgroup shows which won."""

from gpunode.model.snapshot.model import Snapshot

POD_CGROUPS = {
    is_systemd: (f"/sys/fs/cgroup/{name}", f"/sys/fs/cgroup/memory/{name}")
    for is_systemd, name in ((True, "kubepods.slice"), (False, "kubepods"))
}


def uses_systemd(snapshot: Snapshot) -> bool | None:
    """Return whether the kubelet uses the systemd driver. None if its cgroups show neither, or both."""
    seen = [
        is_systemd
        for is_systemd, paths in POD_CGROUPS.items()
        if any(snapshot.changed_at(path) is not None for path in paths)
    ]
    return seen[0] if len(seen) == 1 else None
