from collections.abc import Iterator
from functools import partial

from gpunode.model.engine import runs_toolkit_by_default
from gpunode.model.gpu import container_health as health
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.gpus import Driver
from gpunode.model.snapshot.workloads import GpuContainer
from gpunode.rules.containers import helpers
from gpunode.rules.rule import Fault, Rule

GRANTS = {
    "kubelet": "granted a GPU by the kubelet",
    "docker": "started with --gpus",
    "cdi": "given a GPU by CDI name",
    "volume-mounts": "given a GPU by volume mount",
    "devices": "given a GPU's device node",
    "variable": "names a GPU in NVIDIA_VISIBLE_DEVICES",
    "": "given GPUs by the toolkit",
}
ACCEPT_KEYS = {
    "volume-mounts": "accept-nvidia-visible-devices-as-volume-mounts is true",
    "kubelet": "the two accept-nvidia-visible-devices keys suit the device plugin's deviceListStrategy",
}


def _without_toolkit(host: HostState, container: GpuContainer) -> tuple[str, str]:
    cause = "It runs under a plain runtime such as runc, which adds nothing of NVIDIA's."
    if container.engine == "podman":
        remedy = "Make it again with `--device nvidia.com/gpu=all` in place of `--gpus`, paths and variables."
        return cause, remedy
    if not container.is_pod:
        return cause, "Make it again under the nvidia runtime: with Docker, `--runtime=nvidia` or `--gpus`."
    restart = health.restart_advice(container)
    owners = [engine for engine in host.engines if container.id in engine.workload_ids]
    if any(engine.live and runs_toolkit_by_default(engine.live) for engine in owners):
        remedy = f"nvidia is the default runtime now, so {restart}. It must not name another RuntimeClass."
        return cause, remedy
    return cause, (
        "Give the pod `runtimeClassName: nvidia`, or apply with gpu_default_runtime=true. If the device "
        f"plugin uses CDI, turn CDI on in the engine instead. Then {restart}."
    )


def _cause_and_remedy(host: HostState, container: GpuContainer) -> tuple[str, str]:
    restart = health.restart_advice(container)
    if not container.toolkit and container.libraries:
        return "The CDI spec that served it lacked them.", f"Fix any finding about CDI, then {restart}."
    if not container.toolkit:
        return _without_toolkit(host, container)
    if container.libraries:
        cause = "The toolkit found no such node when it started."
        return cause, f"Fix any finding about /dev, then {restart}."
    check = ACCEPT_KEYS.get(container.grant, "accept-nvidia-visible-devices-envvar-when-unprivileged is true")
    return (
        f"It started under {container.toolkit}, which passed over its request or found no driver.",
        f"Check that in the toolkit's config.toml {check}, and that `root` is the driver's. Then {restart}.",
    )


def _fault(host: HostState, driver: Driver, container: GpuContainer) -> Fault | None:
    restart = health.restart_advice(container)
    lacking = health.lacking_devices(container, driver)
    if health.lacks_libraries(container):
        lacking = [*lacking, "libcuda or NVML"]
    refused = health.refused_devices(container)
    if lacking:
        problem = "it has no " + ", no ".join(lacking)
        cause, remedy = _cause_and_remedy(host, container)
    elif problem := health.staleness(container, driver):
        cause = "The driver was loaded anew under it."
        remedy = f"Fix any finding about CDI or /dev, then {restart}."
    elif refused and container.only_mounts_nodes and not container.toolkit:
        problem, cause = f"its cgroup refuses {', '.join(refused)}", "A mount of a node grants no access."
        request = "a limit on nvidia.com/gpu" if container.is_pod else "`--gpus` or `--device`"
        remedy = f"Make it again with {request} in place of the mounts."
    elif refused and helpers.never_had_access(host, container):
        problem = f"its cgroup refuses {', '.join(refused)}"
        cause = "With no-cgroups = true, the hook grants none."
        remedy = f"Set no-cgroups to false in the toolkit's config.toml, then {restart}."
    else:
        return None
    if container.grant == "kubelet":
        remedy += " `gpunode cluster pods TARGET` lists who holds each GPU and its memory."
    evidence = f"{GRANTS[container.grant]}, but {problem}. {cause}"
    breaks = "If that container uses a GPU, its programs fail or fall back to the CPU."
    return Fault(evidence, remedy).rated("warning", breaks, when=not health.surely_needs_gpu(container))


def check(host: HostState) -> Iterator[Fault]:
    containers, collected = helpers.containers(host), host.snapshot.gpu_containers
    assert host.driver and collected
    yield from helpers.faults(containers, partial(_fault, host, host.driver))
    unread = [
        f"the files of {container.name} cannot be read: {container.files_unknown}"
        for container in containers
        if container.files_unknown and not container.libraries
    ]
    helpers.require_no_gaps([*collected.gaps, *unread])


RULE = Rule(
    id="running-container-without-gpu",
    severity="error",
    meaning="A running container was granted a GPU, but lacks its device nodes or the driver's libraries, or "
    "keeps those of an earlier driver.",
    breaks="It looks healthy while its GPU stays idle: programs in it fail, or fall back to the CPU.",
    sign="`ls /dev/nvidia*` or `nvidia-smi` fails in the container, while `nvidia-smi` works on the host.",
    remedy="Fix the cause that the finding names, then make the container again: it keeps what it "
    "started with.",
    avoid="Making it privileged, or installing a driver in its image. The first hands it every GPU, and the "
    "second breaks at the host's next driver update.",
    symptoms=(
        '"nvidia-smi": executable file not found in $PATH',
        "libcuda.so.1: cannot open shared object file",
        "Found no NVIDIA driver on your system",
        "The NVIDIA Driver was not detected",
        "No CUDA GPUs are available",
        "no CUDA-capable device is detected",
        "CUDA_ERROR_NO_DEVICE",
        "nvidia-smi: command not found",
        "Cannot load libcuda.so.1",
    ),
    needs="driver",
    check=check,
)
