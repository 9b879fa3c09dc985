from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.rules.rule import Fault, Rule
from gpunode.runtimes import toolkit_settings
from gpunode.runtimes.node import Node


def check(node: Node) -> Iterator[Fault]:
    wanted = toolkit_settings.strategy_values(node.settings)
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
    cured="yes",
    explains=("container-without-gpu",),
    check=check,
    parts=("toolkit",),
)
