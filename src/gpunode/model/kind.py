"""kind and nvkind. The host's Docker hands GPUs to each node, whose own containerd hands them to pods."""

from gpunode.model.engines.docker.engine import Docker
from gpunode.model.node import HostState
from gpunode.model.settings import Settings
from gpunode.model.snapshot.model import KindNodeSnapshot
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS

NAME = "kind"


def is_in_scope(settings: Settings) -> bool:
    return settings.runtimes is None or NAME in settings.runtimes


def nodes(host: HostState) -> list[KindNodeSnapshot]:
    return host.snapshot.kind_nodes if is_in_scope(host.settings) else []


def engine_of(host: HostState) -> Docker | None:
    """The Docker that must be ready for nodes with GPUs; None if there neither are any nor are to be."""
    is_wanted = NAME in (host.settings.runtimes or ()) or any(one.asks_for_gpus for one in nodes(host))
    return next((engine for engine in host.engines if is_wanted and isinstance(engine, Docker)), None)


def settings_inside(settings: Settings) -> Settings:
    """A node shares what concerns the cluster, but not the host's other toolkit keys. It is never drained."""
    shared = {
        key: one for key, one in settings.toolkit_config.items() if key in (ACCEPT_ENVVAR, ACCEPT_MOUNTS)
    }
    own = {"runtimes": ("containerd",), "count": None, "kubeconfig": None, "drain": False}
    return settings.model_copy(update={**own, "toolkit_config": shared})
