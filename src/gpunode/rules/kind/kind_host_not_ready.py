from collections.abc import Iterator
from functools import partial

from gpunode.formats import toml
from gpunode.model import kind
from gpunode.model.engine import runs_toolkit_by_default
from gpunode.model.engines.docker.config import DEFAULT
from gpunode.model.host_state import HostState
from gpunode.model.toolkit import settings as toolkit_settings
from gpunode.model.toolkit_keys import ACCEPT_MOUNTS
from gpunode.rules.engines import nvidia_not_default_runtime
from gpunode.rules.preconditions import require_answers
from gpunode.rules.rule import Fault, Rule


def check(host: HostState) -> Iterator[Fault]:
    docker, settings = kind.engine_of(host), host.settings
    if docker is None:
        return
    # While every node has its GPUs, nothing is failing, and what someone has written may be meant.
    is_named = kind.NAME in (settings.runtimes or ())
    all_is_well = not is_named and all(node.has_driver for node in kind.nodes(host))
    # With gpu_default_runtime=true, the engine rules cover this. False is meant for the kind nodes' pods.
    if not settings.default_runtime and not docker.defaults_to_toolkit:
        yield Fault(
            f"kind creates its nodes with Docker's default runtime, which is {docker.default_handler}.",
            "Make nvidia the default runtime of Docker.",
            partial(nvidia_not_default_runtime.fix, host, docker),
            on_request=all_is_well and DEFAULT in docker.config.values,
        )
    elif not settings.default_runtime and docker.live and not runs_toolkit_by_default(docker.live):
        yield Fault(
            "kind creates its nodes with the running Docker's default, which is still "
            f"{docker.live.default}.",
            f"Make Docker load {docker.source}.",
            partial(docker.activate, {}, docker.default_handler),
        )
    toolkit = host.toolkit_of(docker)
    is_decided = ACCEPT_MOUNTS in {**toolkit_settings.strategy_values(settings), **settings.toolkit_config}
    if toolkit and not is_decided and toolkit.value(ACCEPT_MOUNTS) is False:
        yield Fault(
            f"kind's nodes ask for GPUs by volume mount, which {toolkit.config_path} does not accept.",
            f"Set {toolkit_settings.describe({ACCEPT_MOUNTS: True})}.",
            partial(toolkit_settings.set_values, toolkit, {ACCEPT_MOUNTS: True}),
            on_request=all_is_well and toml.lookup(toolkit.config, ACCEPT_MOUNTS) is False,
        )
    require_answers([docker])


RULE = Rule(
    id="kind-host-not-ready",
    severity="error",
    meaning="The host's Docker or toolkit would give a new or restarted kind node no GPU.",
    breaks="kind nodes come up without the driver's files, so none of their pods gets a GPU.",
    sign="`docker info` lacks `Default Runtime: nvidia`, or the toolkit's "
    "`accept-nvidia-visible-devices-as-volume-mounts` is not true.",
    remedy="Set both on the host, then create the cluster again.",
    avoid="Appending that key to `config.toml`, where it falls into the last table and does nothing.",
    symptoms=('"nvidia-smi": executable file not found in $PATH',),
    hints=("nvkind", "kindest/node", "kind create cluster"),
    fixed="yes; on request for a value that someone has set, while every node has its GPUs",
    check=check,
    parts=("runtime",),
)
