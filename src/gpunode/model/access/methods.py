"""The access methods by which an engine's containers get a GPU, and the containers that rely on each."""

import contextlib
import posixpath
from collections.abc import Collection, Iterator

from gpunode.errors import FileError
from gpunode.model.access.toolkit_use import ToolkitUse
from gpunode.model.cdi.specs import Cdi
from gpunode.model.cdi_spec import GPU_KIND
from gpunode.model.edits import Disruption, Edit, Notice
from gpunode.model.engine import Engine, is_nvidia
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.podman import Podman
from gpunode.model.host_state import HostState
from gpunode.model.snapshot.reads import NotCollectedError, Path
from gpunode.model.snapshot.workloads import Store, StoredContainer
from gpunode.model.toolkit import impact
from gpunode.model.toolkit_keys import ACCEPT_ENVVAR, ACCEPT_MOUNTS

ENVVAR, MOUNTS, CDI, DEFAULT, GPUS_FLAG, HOOK = "envvar", "volume-mounts", "cdi", "default", "gpus", "hook"
ANY = "any"  # What every GPU container needs, such as the device nodes.
HANDLER = "handler "  # Followed by its name.
WORDS = {
    ENVVAR: "are unprivileged and request GPUs with NVIDIA_VISIBLE_DEVICES",
    MOUNTS: "request GPUs with volume mounts",
    CDI: f"request a {GPU_KIND} device by its CDI name",
    DEFAULT: "use the default runtime",
    GPUS_FLAG: "request GPUs with `docker run --gpus`",
    HOOK: "request GPUs with NVIDIA_VISIBLE_DEVICES through Podman's hook file",
}
PODMAN_STORES = [f"{directory}/containers/storage" for directory in ("/var/lib", "/home/*/.local/share")]


def name_of(engine: Engine) -> str:
    return engine.unit_name or engine.name


def in_words(method: str) -> str:
    """Describe an access method with a phrase that follows "containers that"."""
    return WORDS.get(method) or f"use the {method.removeprefix(HANDLER)} runtime"


def working(host: HostState, engine: Engine, as_running: bool = False) -> set[str]:
    """Return the methods that the engine's files allow, or with `as_running`, its loaded handlers."""
    handlers, default = engine.running_handlers if as_running else (engine.handlers, engine.default_handler)
    good = {name for name, binary in handlers.items() if impact.works(engine, binary)}
    is_default = default in good
    found = {HANDLER + name for name in good} | ({DEFAULT} if is_default else set())
    with contextlib.suppress(FileError):  # No request gets past an invalid file.
        found |= set(_through_toolkit(host, engine, bool(good), is_default))
    with contextlib.suppress(FileError):
        cdi = Cdi(host)
        specs = (spec for reader in cdi.readers if reader.name == engine.name for spec in cdi.read_by(reader))
        found |= {CDI for spec in specs if spec.kind == GPU_KIND}
    return found


def _through_toolkit(host: HostState, engine: Engine, has_handler: bool, is_default: bool) -> Iterator[str]:
    if (toolkit := host.toolkit_of(engine)) is None:
        return
    # By the file alone, and not by what gpu_toolkit_config is about to write.
    use = ToolkitUse(host, toolkit)
    use.toolkit = toolkit
    takes_variable = toolkit.value(ACCEPT_ENVVAR) is True
    if has_handler and takes_variable:
        yield ENVVAR
    if has_handler and toolkit.value(ACCEPT_MOUNTS) is True:
        yield MOUNTS
    if not takes_variable:
        return
    if isinstance(engine, Docker) and use.has_hook and (is_default or not use.hook_refuses):
        yield GPUS_FLAG
    if isinstance(engine, Podman) and engine.legacy_hooks and not use.hook_refuses:
        yield HOOK


def _needs(container: StoredContainer) -> set[str]:
    asks_by = set(container.asks_by)
    if not is_nvidia(container.handler):
        asks_by -= {ENVVAR, MOUNTS}  # Every CUDA image sets the variable.
    needs = asks_by - ({ENVVAR} if container.privileged else set())
    return needs | {HANDLER + container.handler} | ({ANY} if asks_by else set())


def _store_paths(engine: Engine) -> list[Path]:
    if isinstance(engine, Docker):
        root = engine.flags.get("data-root") or engine.config.values.get("data-root") or "/var/lib/docker"
        return [("docker-store", posixpath.normpath(str(root)))]
    if isinstance(engine, Podman):
        return [("podman-store", path) for path in PODMAN_STORES]
    return [("pod-store", engine.socket)] if engine.live else []


def _store(engine: Engine, path: Path) -> Store:
    if store := engine.snapshot.stores.get(path[1]):
        return store
    if engine.snapshot.is_saved:
        return Store(error="the saved snapshot does not list them")
    raise NotCollectedError(*path)


def stores(engine: Engine) -> list[Store]:
    """Return the engine's stores of containers, which list the stopped containers too."""
    return [_store(engine, path) for path in _store_paths(engine)]


def disruptions(engine: Engine, lost: Collection[str], named: Collection[str]) -> list[Edit]:
    """Report the containers, running or stopped, that need a `lost` method, except those in `named`."""
    if set(lost) <= {DEFAULT}:
        return []  # A Docker container keeps its runtime, and `toolkit.impact` covers running pods.
    found = stores(engine)
    edits: list[Edit] = [
        Notice(f"The stopped containers of {engine.title} could not be checked: {store.error}.")
        for store in found
        if store.error
    ]
    running = {workload.id: workload.name for workload in engine.snapshot.workloads}
    known = {*named, *(name.rpartition("/")[0] for name in named)}
    names = [
        container.name
        for store in found
        for container in store.containers
        if not _needs(container).isdisjoint(lost)
        and known.isdisjoint([container.name, running.get(container.id)])
    ]
    are_pods = not isinstance(engine, Docker | Podman)
    if are_pods and ANY in lost:
        names += [pod.name for pod in engine.workloads if pod.has_gpu_devices and pod.name not in named]
    if names:
        cause = f"These containers of {engine.title} would fail or get no GPU at their next start"
        edits.append(Disruption(name_of(engine), cause, tuple(sorted(names)), disrupts_workloads=are_pods))
    return edits
