from collections.abc import Collection, Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.model import kind
from gpunode.model.engine import Engine
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.podman import Podman
from gpunode.model.host_state import HostState
from gpunode.model.kubernetes import has_kubelet
from gpunode.model.snapshot.gpus import GpuRequest
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit.install import Toolkit
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS
from gpunode.onhost.verify.container_bundle import MOUNT_REQUEST
from gpunode.rules.containers import failures
from gpunode.rules.rule import Fault, Rule

KEYS = {"envvar": ACCEPT_ENVVAR, "volume-mounts": ACCEPT_MOUNTS}


def _runs_pods(host: HostState) -> bool:
    is_only_docker = host.engines and all(isinstance(engine, Docker | Podman) for engine in host.engines)
    return not is_only_docker or has_kubelet(host.snapshot)


def _variable_still_accepted(host: HostState, toolkit: Toolkit) -> Iterator[Fault]:
    """Advise refusing the variable. Mounts work beside it, so that only hardens, and may break its users."""
    is_decided = ACCEPT_ENVVAR in host.settings.toolkit_config or toolkit.value(ACCEPT_ENVVAR) is False
    if "volume-mounts" in host.settings.device_list_strategy and _runs_pods(host) and not is_decided:
        off: dict[toml.Key, bool] = {ACCEPT_ENVVAR: False}
        yield Fault(
            f"The device list strategy is volume-mounts, but {toolkit.config_path} also accepts "
            "NVIDIA_VISIBLE_DEVICES from unprivileged containers.",
            f"Set {toolkit_settings.describe(off)}. Unprivileged containers then get no GPU through that "
            "variable. To keep the current value instead, put it in gpu_toolkit_config.",
            partial(toolkit_settings.set_values, toolkit, off),
            severity="advice",
            on_request=True,
            breaks="Nothing fails, but a pod that sets the variable can take GPUs that it was not granted.",
        )


def _requests(host: HostState, engine: Engine) -> list[GpuRequest]:
    """List how this engine's pods ask for the GPUs that they were granted."""
    requests = host.snapshot.gpu_containers.requests if host.snapshot.gpu_containers else []
    return [request for request in requests if request.engine in ("", engine.name, engine.socket)]


def _refused(host: HostState, toolkit: Toolkit, strategy: str, sign: str) -> Fault:
    key = KEYS[strategy]
    off: dict[toml.Key, bool] = {key: False}
    if key in host.settings.toolkit_config:
        remedy = f"Set {key[0]} to true in gpu_toolkit_config"
    elif toolkit.is_operators:
        remedy = toolkit_settings.how_to_set(toolkit, {key: True}).removesuffix(".")
    else:
        remedy = f"Run `gpunode apply --data gpu_device_list_strategy={strategy}`"
    return Fault(
        f"{sign}, but the toolkit ignores such requests: with {toolkit.config_path}, it uses "
        f"{toolkit_settings.describe(off)}.",
        f"{remedy}. Then recreate the GPU pods, which `gpunode cluster check` lists.",
        breaks="GPU pods fail to start, or start without a GPU.",
    )


def _seen_in_pods(host: HostState, engine: Engine, to_be_set: Collection[toml.Key]) -> Iterator[Fault]:
    """Report a strategy that the toolkit refuses. It is read off the pods, so that no setting is needed."""
    if (toolkit := host.toolkit_of(engine)) is None:
        return
    refused = [key for key in KEYS.values() if toolkit.value(key) is False and key not in to_be_set]
    if not refused:
        return
    asked_by = {req.by for req in _requests(host, engine) if req.form != "all" or req.by != "envvar"}
    failed = [pod for pod in failures.current(host) if pod.engine is engine]
    by_mount = [pod for pod in failed if MOUNT_REQUEST in pod.failure.error]
    if ACCEPT_MOUNTS in refused and ("volume-mounts" in asked_by or by_mount):
        yield _refused(host, toolkit, "volume-mounts", "Pods request their GPUs with volume mounts")
    # A privileged pod may ask by the variable all the same, so it takes one that has failed.
    elif ACCEPT_ENVVAR in refused and "envvar" in asked_by and any(pod.lacks_driver_files for pod in failed):
        yield _refused(host, toolkit, "envvar", "Pods request their GPUs with NVIDIA_VISIBLE_DEVICES")


def _likely_in_kind_nodes(host: HostState) -> Iterator[Fault]:
    """Warn if a pod failed in a kind node whose own toolkit does not accept requests by volume mount.

    Once a failed pod is gone, nothing shows how it asked. nvkind's users often change only the host.
    """
    for node in kind.nodes(host) if not host.settings.device_list_strategy else []:
        if node.snapshot is None:
            continue
        inner = HostState(node.snapshot, kind.settings_inside(host.settings))
        for pod in failures.current(inner)[-1:]:
            toolkit = inner.toolkit_of(pod.engine)
            is_unknown = pod.lacks_driver_files and not _requests(inner, pod.engine)
            if is_unknown and toolkit and toml.lookup(toolkit.config, ACCEPT_MOUNTS) is None:
                yield Fault(
                    f"A GPU pod has failed in kind node {node.name}. {toolkit.config_path} inside that node "
                    "does not accept requests by volume mount, and the host's file does not apply there.",
                    "Unless deviceListStrategy is envvar in the device plugin, run `gpunode apply --data "
                    "gpu_device_list_strategy=volume-mounts`. Pods that use NVIDIA_VISIBLE_DEVICES keep "
                    "working.",
                    severity="warning",
                    breaks="If the device plugin uses volume mounts, GPU pods fail to start in that node.",
                )


def check(host: HostState) -> Iterator[Fault]:
    wanted = toolkit_settings.strategy_values(host.settings)
    if kind.engine_of(host) and not _runs_pods(host):
        wanted.pop(ACCEPT_ENVVAR, None)  # The strategy is that of the pods in its kind nodes.
    strategy = ",".join(host.settings.device_list_strategy)
    for toolkit in host.toolkits:
        wrong = toolkit_settings.differing(toolkit, wanted)
        unwritten = {key: value for key, value in wanted.items() if toml.lookup(toolkit.config, key) is None}
        if wrong:
            current = toolkit_settings.describe({key: toolkit.value(key) for key in wrong})
            yield Fault(
                f"The device list strategy is {strategy}, but the toolkit ignores such requests: with "
                f"{toolkit.config_path}, it uses {current}.",
                f"Set {toolkit_settings.describe(wrong)}. Running containers are not affected.",
                partial(toolkit_settings.set_values, toolkit, wrong),
            )
        elif unwritten and not toolkit.is_operators:
            yield Fault(
                f"The device list strategy {strategy} works only because of a toolkit default, which "
                f"{toolkit.config_path} does not set.",
                f"Set {toolkit_settings.describe(unwritten)}.",
                partial(toolkit_settings.set_values, toolkit, unwritten),
                severity="advice",
                breaks="Nothing fails now. A toolkit with a different default would change how pods get "
                "their GPUs.",
            )
        if not wrong or RULE.id in host.settings.fix:
            yield from _variable_still_accepted(host, toolkit)
    to_be_set = [key for key, value in {**wanted, **host.settings.toolkit_config}.items() if value is True]
    for engine in host.engines:
        if not isinstance(engine, Docker | Podman):
            yield from _seen_in_pods(host, engine, to_be_set)
    yield from _likely_in_kind_nodes(host)


RULE = Rule(
    id="device-list-strategy-mismatch",
    severity="error",
    meaning="The toolkit's settings for GPU requests do not match the device list strategy of the device "
    "plugin.",
    breaks="GPU pods start without a GPU or fail to start, or any pod can take every GPU.",
    sign="Compare the plugin's `DEVICE_LIST_STRATEGY` with `grep accept- "
    "/etc/nvidia-container-runtime/config.toml`.",
    remedy="Set `gpu_device_list_strategy` to the plugin's strategy, and apply.",
    avoid="Turning off `NVIDIA_VISIBLE_DEVICES` while the plugin still uses it: GPU pods then start without "
    "a GPU.",
    symptoms=(
        '"nvidia-smi": executable file not found in $PATH',
        "insufficient privileges to read device list from NVIDIA_VISIBLE_DEVICES envvar",
        "/var/run/nvidia-container-devices: unknown device",
        'not a valid UUID or index: "/var/run/nvidia-container-devices"',
        "Ignoring devices requested by environment variable(s) in unprivileged container",
        "unknown device id: /var/run/nvidia-container-devices",
    ),
    hints=("volume-mounts", "envvar-when-unprivileged = false"),
    fixed="with `gpu_device_list_strategy`; turning the variable off, on request",
    explains=("container-without-gpu",),
    check=check,
    parts=("toolkit",),
)
