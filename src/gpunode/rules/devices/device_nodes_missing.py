from collections.abc import Iterator
from functools import partial

from gpunode.model.host_state import HostState
from gpunode.rules.preconditions import require_devices
from gpunode.rules.rule import Fault, Rule, Severity


def check(host: HostState) -> Iterator[Fault]:
    devices = require_devices(host)
    if blocked := [node.path for node in devices.found.nodes if node.state == "foreign"]:
        yield Fault(
            f"{', '.join(blocked)}: a file or directory stands where a device should.",
            "A bind mount of a missing node leaves that behind. Remove it and run again.",
        )
    steps, root = devices.node_steps(uvm=False), devices.found.root
    if not steps:
        return
    links = {node.path for node in devices.found.nodes if node.state == "link"}
    only_links = all(step.path in links for step in steps)
    evidence = "/dev has only links for " if only_links else "/dev has no usable "
    evidence += ", ".join(step.path.removeprefix("/dev/") for step in steps)
    remedy = "Link them into /dev." if devices.use_links else "Make real nodes."
    if root and not devices.use_links and host.settings.device_nodes == "auto":
        remedy = f"Make real nodes, since {devices.link_rejecter} would reject links."
    if root:
        evidence += f"; the driver's own are in {root}/dev"
        remedy += (
            " The lasting fix is to tell the device plugin where the nodes are: with GPU Operator 24.6 or "
            f"later, set hostPaths.driverInstallDir={root}; with an older one, add "
            f"{{name: NVIDIA_DRIVER_ROOT, value: {root}}} to devicePlugin.env."
        )
    breaks = None
    if all(step.path == "/dev/nvidia-modeset" for step in steps):
        breaks = "Graphics and Vulkan programs may fail. CUDA programs do not need that node."
    elif only_links:
        breaks = "A runtime that takes no link for a device fails to start GPU pods."
    severity: Severity | None = "warning" if breaks else None
    yield Fault(evidence + ".", remedy, partial(devices.make, steps), severity, breaks=breaks)


RULE = Rule(
    id="device-nodes-missing",
    severity="error",
    meaning="The driver is loaded, but `/dev` lacks its nodes or has stale ones. With a driver container "
    "they exist only under its root.",
    breaks="Pods that are handed `/dev/nvidia*` fail to start.",
    sign="`ls -l /dev/nvidiactl /dev/nvidia0` fails, while `/proc/driver/nvidia/version` exists. A driver "
    "container has them in `/run/nvidia/driver/dev`.",
    remedy="Create the nodes, or link them from the driver's root, and have that repeated at each boot.",
    avoid="Making them once by hand: `/dev` is emptied at each boot.",
    symptoms=(
        "/dev/nvidia*not a device node",
        "stat /dev/nvidia*: no such file or directory",
        "lstat /dev/nvidia*: no such file or directory",
        "lstat /run/nvidia/driver/dev/nvidia*: no such file or directory",
        'adding custom device "/dev/nvidia*": no such file or directory',
        "stat failed: /dev/nvidia*: no such file or directory",
    ),
    vague_symptoms=("/dev/nvidia0 does not exist", "no NVIDIA device nodes found"),
    hints=("/run/nvidia/driver",),
    fixed="yes",
    check=check,
    needs="driver",
    in_kind_nodes=False,
    parts=("devices",),
)
