"""kind and nvkind. The host's Docker hands GPUs to each node, whose own containerd hands them to pods."""

from gpunode.model.engines.docker.engine import Docker
from gpunode.model.host_state import HostState
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import KindNodeSnapshot
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS

NAME = "kind"


def is_in_scope(settings: Settings) -> bool:
    return settings.runtimes is None or NAME in settings.runtimes


def nodes(host: HostState) -> list[KindNodeSnapshot]:
    return host.snapshot.kind_nodes if is_in_scope(host.settings) else []


def engine_of(host: HostState) -> Docker | None:
    """Return the Docker that must be ready for kind nodes with GPUs, or None if none exist or are wanted."""
    is_wanted = NAME in (host.settings.runtimes or ()) or any(node.asks_for_gpus for node in nodes(host))
    return next(iter(host.engines_of(Docker)), None) if is_wanted else None


def settings_inside(settings: Settings) -> Settings:
    """Return a kind node's settings: what concerns the cluster, but no other toolkit key and no drain."""
    shared_keys = (ACCEPT_ENVVAR, ACCEPT_MOUNTS)
    shared = {key: value for key, value in settings.toolkit_config.items() if key in shared_keys}
    own = {"runtimes": ("containerd",), "count": None, "kubeconfig": None, "drain": False}
    return settings.model_copy(update={**own, "toolkit_config": shared})
