from collections.abc import Iterator
from functools import partial

from gpunode.model.edits import Disruption, Edit, NoSafeFixError, RestartContainer
from gpunode.model.engine import NVIDIA, Engine
from gpunode.model.gpu import container_health as health
from gpunode.model.gpu import resident_pods
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.workloads import GpuContainer
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit.install import FIRST_WITH_JIT_CDI, Toolkit
from gpunode.model.toolkit_keys import DRIVER_ROOT, MODE
from gpunode.rules.containers import helpers
from gpunode.rules.rule import Fault, Rule

PASS_NODES = "have the device plugin pass the nodes (PASS_DEVICE_SPECS=true)"
NAME_DEVICES = "ask for GPUs by CDI name, or add `--device` for each /dev/nvidia* node"
AT_RISK = "The next `systemctl daemon-reload`, which package updates also run, takes their GPUs."
IF_USED = "If that container uses a GPU, every new GPU program in it fails."


def _cause_and_prevention(host: HostState, container: GpuContainer) -> tuple[str, str]:
    if container.has_legacy_hook and not container.has_nodes_in_spec:
        return (
            "The legacy hook grants access without runc or systemd knowing.",
            "Use the nvidia runtime of toolkit 1.18 or later in `auto` mode, or "
            f"{PASS_NODES if container.is_pod else NAME_DEVICES}.",
        )
    cause = (
        "systemd was not told of these nodes; runc before 1.1.7 leaves out those with no link in /dev/char."
    )
    if host.devices and not host.devices.char_steps:
        return cause, "/dev/char has the links now, so nothing else on the host must change."
    return cause, "See that /dev/char has their links (dev-char-symlinks-missing), or upgrade runc."


def _restart(name: str) -> list[Edit]:
    """Return the edits that restart a container, without a drain, which would leave this pod in place."""
    cause = f"Restarting {name} stops the programs in it"
    return [RestartContainer(name), Disruption(name, cause, (name,), disrupts_workloads=False)]


def _fault(host: HostState, at_risk: set[str], container: GpuContainer) -> Fault | None:
    cause, prevention = _cause_and_prevention(host, container)
    remedy = f"{prevention} Then {health.restart_advice(container)}."
    if refused := health.refused_devices(container):
        is_stale = host.driver and health.staleness(container, host.driver)
        if helpers.never_had_access(host, container) or is_stale:
            return None  # running-container-without-gpu reports these, with their own cause.
        can_restart = health.CONTROL in refused and resident_pods.is_resident(host.snapshot, container)
        needs_gpu = health.surely_needs_gpu(container) or health.manages_gpus(container)
        return Fault(
            f"its cgroup refuses {', '.join(refused)}, most likely since a daemon-reload or a "
            f"container update. {cause}",
            f"{prevention} Restart the container." if can_restart else remedy,
            partial(_restart, container.name) if can_restart else None,
        ).rated("warning", IF_USED, when=not needs_gpu)
    if container.scope in at_risk:
        evidence = f"the next daemon-reload would cut it off from its GPUs. {cause}"
        return Fault(evidence, f"Run no daemon-reload for now. {remedy}", severity="warning", breaks=AT_RISK)
    return None


def _leave_legacy_mode(host: HostState, toolkit: Toolkit) -> list[Edit]:
    if MODE in host.settings.toolkit_config:
        raise NoSafeFixError("gpu_toolkit_config asks for legacy mode.")
    has_links = host.driver and any(node.state == "link" for node in host.driver.devices.nodes)
    if has_links and toolkit.value(DRIVER_ROOT) in (None, "", "/"):
        raise NoSafeFixError(
            "Only legacy mode follows the links in /dev. First apply with gpu_device_nodes=node."
        )
    return toolkit_settings.set_values(toolkit, {MODE: "auto"})


def _is_protected(engine: Engine, containers: list[GpuContainer]) -> bool:
    """Return whether the engine's pods show that the device plugin passes the nodes, like the Operator's."""
    own = (container for container in containers if container.id in engine.workload_ids)
    pods = [container for container in own if container.grant == "kubelet"]
    return bool(pods) and all(pod.has_nodes_in_spec for pod in pods)


def _legacy_hosts(host: HostState, containers: list[GpuContainer]) -> Iterator[Fault]:
    exposed: dict[str, tuple[Toolkit, list[str]]] = {}
    for engine in host.engines:
        handler, toolkit = engine.live and engine.live.handlers.get(NVIDIA), host.toolkit_of(engine)
        if not (handler and handler.systemd_cgroup and toolkit and toolkit.mode == "legacy"):
            continue
        if not toolkit.is_operators and not _is_protected(engine, containers):
            exposed.setdefault(toolkit.config_path, (toolkit, []))[1].append(engine.name)
    for toolkit, engines in exposed.values():
        has_jit_cdi = toolkit.version and toolkit.version >= FIRST_WITH_JIT_CDI
        can_switch = has_jit_cdi and toolkit.value(MODE) == "legacy"
        first = "Move to toolkit 1.18 or later in `auto` mode"
        if can_switch:
            first = f'Set mode = "auto" in {toolkit.config_path}'
        yield Fault(
            f"{toolkit.binary} works in legacy mode, and {' and '.join(engines)} uses the systemd "
            "cgroup driver.",
            f"{first}. Or {PASS_NODES}; outside Kubernetes, {NAME_DEVICES}.",
            partial(_leave_legacy_mode, host, toolkit) if can_switch else None,
            severity="warning",
            on_request=True,
            breaks="A container that gets its GPUs from the hook alone loses them at the next daemon-reload.",
        )


def check(host: HostState) -> Iterator[Fault]:
    containers = helpers.containers(host)
    fault_of = partial(_fault, host, set(host.snapshot.reload_would_cut_off))
    yield from helpers.faults([*containers, *health.cut_off_gpu_managers(host.snapshot)], fault_of)
    yield from _legacy_hosts(host, containers)
    helpers.require_no_gaps(
        f"the device access of {container.name} cannot be told: {container.access_unknown}"
        for container in containers
        if container.access_unknown
    )


RULE = Rule(
    id="gpu-lost-on-cgroup-update",
    severity="error",
    meaning="A `systemctl daemon-reload` or a container update rewrites a container's device rules, "
    "and drops the access to GPUs that runc or systemd never knew of.",
    breaks="Programs that have the GPU open carry on, but every new one in the container fails.",
    sign="It worked at first. `cat /dev/nvidiactl` in the container says `Operation not permitted`, while "
    "`nvidia-smi` works on the host and in a new container.",
    remedy="Get the devices into the container's spec: CDI, the nvidia runtime of toolkit 1.18 or later, "
    "`--device`, or the device plugin's PASS_DEVICE_SPECS. Then restart the containers that were hit.",
    avoid="`SystemdCgroup = false` for the nvidia handler alone, which makes pods crash under a "
    "systemd kubelet, and `no-cgroups = true`, which takes the access from the start.",
    symptoms=(
        "Failed to initialize NVML: Unknown Error",
        "cuda driver library failed to get device context 800",
        "NVMLError_Unknown",
    ),
    vague_symptoms=(
        "no CUDA-capable device is detected",
        "No CUDA GPUs are available",
        "CUDA_ERROR_NO_DEVICE",
        "Can't initialize NVML",
    ),
    hints=(
        "daemon-reload",
        "systemd[1]: Reloading",
        "cpuManagerPolicy: static",
        "cpu-manager-policy=static",
        "docker update",
        "docker exec",
        "kubectl exec",
        "after a while",
        "after some time",
        "after * hours",
        "after * days",
    ),
    fixed="with gpu_allow=disrupt for DaemonSet and static pods; on request for a toolkit in legacy mode",
    needs="driver",
    check=check,
    parts=("toolkit",),
)
