from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    driver = host.driver
    if not (driver and driver.loaded and driver.library and driver.nvml.skipped):
        return
    if host.operator.serves_devices or all(node.state in ("node", "link") for node in driver.devices.nodes):
        yield Fault(
            f"NVML could not be asked: {driver.nvml.skipped}.",
            "If nodes are missing, look for `ModifyDeviceFiles: 0` in /proc/driver/nvidia/params, which "
            "forbids making them. If the probe did not run, install Python's whole standard library.",
        )


RULE = Rule(
    id="nvml-not-checked",
    severity="error",
    meaning="NVML could not be started, for a reason that no other rule names, so nothing is proved.",
    breaks="Perhaps nothing, but the GPUs cannot be shown to work, and no change can be checked on them.",
    sign="`ls /dev/nvidia*` lacks a GPU's node, or `python3 -c 'import ctypes'` fails.",
    remedy="Let the driver make its device nodes, or install Python's whole standard library.",
    check=check,
    needs="host",
    in_kind_nodes=False,
)
