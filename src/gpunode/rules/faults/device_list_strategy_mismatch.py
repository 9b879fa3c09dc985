from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.rules.rule import Fault, Rule
from gpunode.runtimes import kind, toolkit_settings
from gpunode.runtimes.docker import Docker
from gpunode.runtimes.kubernetes import has_kubelet
from gpunode.runtimes.node import Node
from gpunode.runtimes.podman import Podman
from gpunode.runtimes.toolkit import Toolkit
from gpunode.toolkit_keys import ACCEPT_ENVVAR


def _runs_pods(node: Node) -> bool:
    is_only_docker = node.engines and all(isinstance(one, Docker | Podman) for one in node.engines)
    return not is_only_docker or has_kubelet(node.snapshot)


def _open_variable(node: Node, toolkit: Toolkit) -> Iterator[Fault]:
    """Mounts work beside the variable, so turning it off is hardening, and takes away a way that works."""
    is_decided = ACCEPT_ENVVAR in node.settings.toolkit_config or toolkit.value(ACCEPT_ENVVAR) is False
    if "volume-mounts" in node.settings.device_list_strategy and _runs_pods(node) and not is_decided:
        off: dict[toml.Key, bool] = {ACCEPT_ENVVAR: False}
        yield Fault(
            f"The device list strategy is volume-mounts, but {toolkit.config_path} also accepts "
            "NVIDIA_VISIBLE_DEVICES from unprivileged containers.",
            f"Once no container asks by that variable, set {toolkit_settings.describe(off)}. "
            "To keep it, state the present value in gpu_toolkit_config.",
            partial(toolkit_settings.set_values, toolkit, off),
            severity="advice",
            on_request=True,
            breaks="Nothing fails, but a pod that sets the variable can take GPUs that it was not granted.",
        )


def check(node: Node) -> Iterator[Fault]:
    wanted = toolkit_settings.strategy_values(node.settings)
    if kind.engine_of(node) and not _runs_pods(node):
        wanted.pop(ACCEPT_ENVVAR, None)  # The strategy is that of the pods in its kind nodes.
    strategy = ",".join(node.settings.device_list_strategy)
    for toolkit in node.toolkits:
        wrong = toolkit_settings.differing(toolkit, wanted)
        unwritten = {key: value for key, value in wanted.items() if toml.lookup(toolkit.config, key) is None}
        if wrong:
            current = toolkit_settings.describe({key: toolkit.value(key) for key in wrong})
            yield Fault(
                f"The device list strategy is {strategy}, but {toolkit.config_path} gives {current}.",
                f"Set {toolkit_settings.describe(wrong)}. Running containers keep what they have.",
                partial(toolkit_settings.set_values, toolkit, wrong),
            )
        elif unwritten and not toolkit.is_operators:
            yield Fault(
                f"The strategy {strategy} rests on a default that {toolkit.config_path} does not state.",
                f"Set {toolkit_settings.describe(unwritten)}.",
                partial(toolkit_settings.set_values, toolkit, unwritten),
                severity="advice",
                breaks="Nothing now. A toolkit with another default would change how pods get their GPUs.",
            )
        if not wrong or RULE.id in node.settings.fix:
            yield from _open_variable(node, toolkit)


RULE = Rule(
    id="device-list-strategy-mismatch",
    severity="error",
    meaning="The toolkit does not take GPU requests in the way that the device plugin makes them.",
    breaks="GPU pods start without a GPU or fail to start, or any pod can take every GPU.",
    sign="Compare the plugin's `DEVICE_LIST_STRATEGY` with `grep accept- "
    "/etc/nvidia-container-runtime/config.toml`.",
    remedy="Set `gpu_device_list_strategy` to the plugin's strategy, and apply.",
    avoid="Refusing the variable while the plugin still uses it: GPU pods then start with nothing.",
    symptoms=(
        '"nvidia-smi": executable file not found in $PATH',
        "insufficient privileges to read device list from NVIDIA_VISIBLE_DEVICES envvar",
        "/var/run/nvidia-container-devices: unknown device",
        'not a valid UUID or index: "/var/run/nvidia-container-devices"',
        "Ignoring devices requested by environment variable(s) in unprivileged container",
        "unknown device id: /var/run/nvidia-container-devices",
    ),
    hints=("volume-mounts", "envvar-when-unprivileged = false"),
    cured="yes; turning the variable off, on request",
    explains=("container-without-gpu",),
    check=check,
    parts=("toolkit",),
)
