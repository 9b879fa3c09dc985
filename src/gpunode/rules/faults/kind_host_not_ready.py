from collections.abc import Iterator
from functools import partial

from gpunode.rules.faults import nvidia_not_default_runtime
from gpunode.rules.rule import Fault, Rule
from gpunode.runtimes import kind, toolkit_settings
from gpunode.runtimes.engine import is_nvidia
from gpunode.runtimes.node import Node
from gpunode.toolkit_keys import ACCEPT_MOUNTS


def check(node: Node) -> Iterator[Fault]:
    docker, settings = kind.engine_of(node), node.settings
    if docker is None:
        return
    if settings.default_runtime is None and not is_nvidia(docker.default_handler):
        yield Fault(
            f"kind makes its nodes with Docker's default runtime, which is {docker.default_handler}.",
            "Make nvidia the default.",
            partial(nvidia_not_default_runtime.cure, node, docker),
        )
    toolkit = node.toolkit_of(docker)
    is_decided = ACCEPT_MOUNTS in {**toolkit_settings.strategy_values(settings), **settings.toolkit_config}
    if toolkit and not is_decided and toolkit.value(ACCEPT_MOUNTS) is False:
        yield Fault(
            f"kind's nodes ask for GPUs by volume mount, which {toolkit.config_path} does not accept.",
            f"Set {toolkit_settings.describe({ACCEPT_MOUNTS: True})}.",
            partial(toolkit_settings.set_values, toolkit, {ACCEPT_MOUNTS: True}),
        )


RULE = Rule(
    id="kind-host-not-ready",
    severity="error",
    meaning="The host's Docker or toolkit would give a new or restarted kind node no GPU.",
    symptoms=('"nvidia-smi": executable file not found in $PATH',),
    check=check,
)
