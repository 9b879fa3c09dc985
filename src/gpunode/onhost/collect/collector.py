"""Assembly of a snapshot, which changes nothing and knows no particular engine."""

import contextlib
import os
from typing import Any, Dict, List, Optional

from ..containers import claims, gpu_containers, gpu_grants, reload_risk, workloads
from ..gpu import device_nodes, driver, mig_managers
from ..journal import change_times, history, journal
from ..system import processes, units
from ..system.tree import LinksReadOnce, Tree
from . import (
    cgroup_versions,
    failed_containers,
    kernel,
    kernel_log,
    kube_tools,
    platform_signs,
    toolkit_install,
    volatile,
)
from .dra import dra_traces, driver_roots
from .operator_traces import operator_traces
from .reader import Reader

FORMAT = 2
# Where the kubelet looks for a Node's system UUID, in its order.
UUID_FILES = (
    "/sys/class/dmi/id/product_uuid",
    "/proc/device-tree/system-id",
    "/proc/device-tree/vm,uuid",
    "/etc/machine-id",
)


def of_own_container(tree: Tree) -> Dict[str, Any]:
    """Return the snapshot of the application's container that gpunode runs in. It holds no host's files."""
    from ..containers import from_inside

    nothing = {**Reader(Tree("/"), []).found, "stamps": {}, "journal": {}}
    return dict(nothing, format=FORMAT, live=True, **from_inside.describe(tree))


def collect(
    tree: Tree,
    groups: List[Dict[str, Any]],
    probe: str,
    undo: Optional[str],
    known_driver: Optional[Dict[str, Any]] = None,
    deep: bool = False,
    earlier: Optional[Dict[str, Any]] = None,
) -> Dict[str, Any]:
    """Return the host's snapshot. With `undo` (as `gpu_revert`), it also shows what that revert would do.

    `earlier` holds the `boot_id` and `driver` of a snapshot whose answer from NVML is still good.
    """
    with contextlib.ExitStack() as stack:
        if tree.live:
            tree = LinksReadOnce()
            stack.enter_context(processes.listed_once())
        state = journal.read(tree)
        reader = Reader(tree, sorted({name for group in groups for name in group["units"]}))
        for group in groups:
            reader.read_group(group)
        reader.read_versions()
        snapshot: Dict[str, Any] = dict(reader.found, format=FORMAT, live=tree.live)
        snapshot["journal"] = journal.summary(tree, state)
        snapshot["stamps"] = {
            path: change_times.changed_at(tree, state["written"], path) for path in sorted(reader.dated_paths)
        }
        if undo:
            from ..change import revert

            snapshot["undo"] = revert.preview(tree, state["runs"], undo)
        if undo and undo not in history.CHOICES:
            from ..journal import listing

            snapshot["named_run"] = [entry for entry in listing.read(tree, state)[0] if entry["id"] == undo]
        if tree.live:
            snapshot["boot_id"] = journal.boot_id(tree)
            uuids = (tree.text_or_empty(path).strip("\0\n ") for path in UUID_FILES)
            snapshot["system_uuid"] = next(filter(None, uuids), "")
            running = workloads.running(tree)
            snapshot["workloads"] = [container.workload for container in running]
            dra = snapshot["dra"] = dra_traces(tree, snapshot["processes"], running)
            reader.driver_roots += [root for root in driver_roots(dra) if root not in reader.driver_roots]
            claimants = claims.gpu_holders(dra["kubelet_root"]) if dra["held"] else set()
            snapshot["gpu_containers"] = gpu_containers.collect(tree, running, deep, claimants)
            if reader.words_of_failures:
                snapshot["failures"] = failed_containers.describe(
                    tree, snapshot, reader.words_of_failures, deep
                )
            snapshot["operator"] = operator_traces(tree, reader.dated_paths)
            snapshot["node_numbers"] = device_nodes.numbers_of(sorted(reader.dated_paths))
            snapshot["systemd"] = units.has_systemd()
            snapshot["is_etc_in_memory"] = volatile.is_in_memory("/etc", processes.mounts_of(os.getpid()))
            snapshot["cgroup_versions"] = cgroup_versions.describe(snapshot["sockets"], snapshot["files"])
            reusable = earlier["driver"] if earlier and earlier["boot_id"] == snapshot["boot_id"] else None
            described = known_driver or driver.describe(tree, reader.driver_roots, probe, deep, reusable)
            snapshot["driver"] = described
            snapshot["generated_specs"] = {
                command: driver.generate_spec(command, described, probe) for command in reader.spec_commands
            }
            snapshot["reload_would_cut_off"] = reload_risk.containers_at_risk(tree)
            if not known_driver:  # A kind node shares its host's.
                snapshot["kernel"] = kernel.describe(tree, described, always=reader.wants_base)
                snapshot["mig_managers"] = mig_managers.describe(tree, snapshot, gpu_grants.CHECKPOINTS)
                snapshot["kernel_log"] = kernel_log.describe(tree)
                snapshot["stray_kubeconfigs"] = kube_tools.stray_kubeconfigs(tree)
        snapshot["platform"] = platform_signs.describe(tree)
        snapshot["toolkit_install"] = toolkit_install.describe(tree, snapshot)
        if reader.wants_base:
            from . import base_system

            snapshot["base"] = base_system.describe(tree, snapshot)
        return snapshot
