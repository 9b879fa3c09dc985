from collections.abc import Iterator

from gpunode.model.host_state import HostState
from gpunode.model.operator.installer import restart_advice
from gpunode.model.operator.state import CDI, DRIVER, NRI, TOOLKIT, Part
from gpunode.rules.preconditions import require_operator_traces
from gpunode.rules.rule import EVERY_PART, Fault, Rule


def _where_to_look(part: Part) -> str:
    pod = part.pod
    if pod is None:
        name = DRIVER if part.name == DRIVER else TOOLKIT
        return f"Read the log of the Operator's {name} pod on this node."
    on_host = f", or the files in {pod.logs}" if pod.logs else ""
    return f"Read `kubectl -n {pod.namespace} logs --all-containers {pod.name}`{on_host}."


def _likely_cause(host: HostState, part: Part) -> str:
    if part.name == DRIVER and host.driver and host.driver.loaded:
        return (
            "It cannot replace a module that is in use: stop the GPU workloads, "
            "or set driver.enabled=false if this host has a driver of its own."
        )
    restart = restart_advice(part.pod)
    return {
        DRIVER: "Look for missing kernel headers, no image for this kernel, nouveau, and Secure Boot.",
        TOOLKIT: "Check that CONTAINERD_SOCKET and CONTAINERD_CONFIG under toolkit.env are those of this "
        f"host's engine, then {restart}.",
        CDI: f"To have the spec written again, {restart}.",
        NRI: "Turn NRI on in the engine, or set cdi.nriPluginEnabled=false in the chart.",
    }[part.name]


def check(host: HostState) -> Iterator[Fault]:
    require_operator_traces(host)
    for part in host.operator.in_state("broken"):
        remedy = f"{_where_to_look(part)} {_likely_cause(host, part)}"
        if part.pod and part.pod.logs and part.name in (DRIVER, TOOLKIT):
            remedy += " If the cluster has no such pod any more, remove that directory of logs."
        yield Fault(f"The GPU Operator's {part.name} does not work: {part.evidence}.", remedy)


RULE = Rule(
    id="operator-broken",
    severity="error",
    meaning="The GPU Operator's driver, toolkit, CDI spec or NRI plugin has failed, or is overdue.",
    breaks="The Operator's other pods stay in `Init`, and the Node offers no GPU.",
    sign="`kubectl -n gpu-operator get pods -o wide` shows the driver's or the toolkit's pod of this Node "
    "restarting.",
    remedy="Read that pod's log, and correct the chart's values: most often kernel headers, or the engine's "
    "socket and config paths.",
    avoid="Editing the files that the Operator writes, or installing a driver on the host beside its own.",
    symptoms=(
        "nvidia-driver-daemonset*/1 CrashLoopBackOff",
        "error running nvidia-toolkit: unable to",
        "Could not resolve Linux kernel version",
        "Unable to find a match: kernel-headers",
        "unable to dial: dial unix /runtime/sock-dir/",
        "unresolvable CDI devices management.nvidia.com/gpu",
        "nvidia-driver-daemonset*/1 ImagePullBackOff",
        "nvidia-container-toolkit-daemonset*/1 CrashLoopBackOff",
    ),
    vague_symptoms=(
        'no runtime for "nvidia" is configured',
        "nvidia-operator-validator*Init:CrashLoopBackOff",
        "error validating driver installation",
        "nvidia-cuda-validator*Init:CrashLoopBackOff",
    ),
    hints=("Unmounting NVIDIA driver rootfs",),
    check=check,
    needs="host",
    parts=EVERY_PART,
)
