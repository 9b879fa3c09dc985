import posixpath
from collections.abc import Iterator

from gpunode.model.operator.state import DRIVER
from gpunode.rules.cluster.model.gpu_node import GpuNode
from gpunode.rules.cluster.model.index import ClusterIndex, on_gpu_nodes
from gpunode.rules.cluster.model.node_needs import OPERATOR_DRIVER_ROOT
from gpunode.rules.cluster_rule import ClusterFault, NodeRule


def check(index: ClusterIndex, node: GpuNode) -> Iterator[ClusterFault]:
    if index.policy is None or not node.wants_plugin:
        return
    host_paths = index.policy.get("hostPaths") or {}
    given = posixpath.normpath(host_paths.get("driverInstallDir") or OPERATOR_DRIVER_ROOT)
    host = node.needs.host
    # The Operator tries the host's own root first, whatever its values say.
    if host.driver and host.driver.container_root not in ("", given):
        yield ClusterFault(
            f"The GPU Operator looks for the driver in / and {given}, but it is in {node.needs.driver_root}.",
            f"In the GPU Operator's chart, set hostPaths.driverInstallDir to {node.needs.driver_root}.",
        )
    driver = host.driver
    is_absent = driver and not (driver.library or driver.loaded or DRIVER in host.operator.parts)
    if is_absent and (index.policy.get("driver") or {}).get("enabled") is False:
        node.require_settled()
        yield ClusterFault(
            f"The GPU Operator has driver.enabled=false, but the host has no driver in / or {given}.",
            "Install the driver on the host, or set driver.enabled=true in the chart.",
        )


RULE = NodeRule(
    id="operator-driver-root-wrong",
    severity="error",
    meaning="The GPU Operator's values have it look for the driver where a Node has none.",
    breaks="Its pods wait in their init containers for ever, so the Node offers no GPU.",
    sign="The `driver-validation` container keeps retrying, and `hostPaths.driverInstallDir` in the "
    "ClusterPolicy is not the directory that holds the driver's `libnvidia-ml.so.1`.",
    remedy="Upgrade the chart with the values that `gpunode cluster values` prints.",
    avoid="Writing /run/nvidia/validations/driver-ready by hand: the pods then start on the wrong root.",
    symptoms=("failed to validate the driver, retrying after",),
    hints=("No pre-installed driver detected on the host",),
    explains=("runtime-handler-missing", "gpu-not-advertised"),
    check=on_gpu_nodes(check),
)
