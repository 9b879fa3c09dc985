"""The engine that runs a host's pods, and where the Operator's installer finds its files."""

from dataclasses import dataclass

from gpunode.model.engine import OPERATOR_DROP_IN, Engine
from gpunode.model.engines.containerd.embedded import Embedded
from gpunode.model.engines.containerd.engine import CONFIG, Containerd
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.k0s import config as k0s_config
from gpunode.model.engines.k0s.engine import K0s
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.k3s.installs import RENDERED
from gpunode.model.engines.microk8s import TEMPLATE, MicroK8s
from gpunode.model.host_state import HostState
from gpunode.model.operator.installer import WITH_CONTAINERD
from gpunode.rules.rule import NotCheckedError

DOCKER_SOCKET = "/var/run/docker.sock"


@dataclass(frozen=True)
class EngineFiles:
    """Where the Operator's installer must read and write. Empty where its own default is right."""

    runtime: str  # In the installer's words: containerd, crio or docker.
    socket: str
    config: str
    drop_in: str = ""
    # By default it asks the first `containerd` on the PATH, which knows only /etc/containerd.
    config_source: str = ""
    is_rewritten: bool = False  # By the distribution, at each start, so that no edit lasts.


def kubelet_engine(host: HostState) -> Engine:
    if host.file_problems:
        raise NotCheckedError(str(host.file_problems[0]))

    def rank(engine: Engine) -> tuple[bool, ...]:
        has_pods = any(workload.namespace == "k8s.io" for workload in engine.workloads)
        return has_pods, engine.name in WITH_CONTAINERD, engine.name != Docker.name

    engines = [engine for engine in host.engines if engine.has_daemon]
    if not engines:
        raise NotCheckedError("the host has no container engine that can run Kubernetes pods")
    best = max(map(rank, engines))
    first, *others = (engine for engine in engines if rank(engine) == best)
    if others:
        raise NotCheckedError(
            f"the kubelet could be using either {first.name} or {others[0].name} (name the right one in "
            "gpu_runtimes)"
        )
    return first


def files_of(engine: Engine) -> EngineFiles:
    if isinstance(engine, K3sFamily):
        return _files_of_k3s(engine)
    if isinstance(engine, K0s) and engine.is_managed:
        # The installer adds an import to its config. That breaks a drop-in, and would cost the root
        # file its marker. From 1.36 there is no merged file to read.
        source = f"file={k0s_config.ROOT}" if engine.dialect == 3 else "file"
        drop_in = f"{k0s_config.DIRECTORY}/nvidia.toml"
        return EngineFiles("containerd", engine.socket, k0s_config.MERGED, drop_in, source)
    if isinstance(engine, MicroK8s) and engine.generated:
        return EngineFiles("containerd", engine.socket, TEMPLATE, config_source=f"file={engine.generated}")
    if isinstance(engine, Crio):
        directory = engine.config.directory
        return EngineFiles("crio", "", engine.config.path, directory and f"{directory}/99-nvidia.conf")
    if isinstance(engine, Docker):
        socket = engine.socket if engine.socket.startswith("/") else DOCKER_SOCKET
        return EngineFiles("docker", socket, engine.config_path)
    path = containerd_of(engine).config_path
    return EngineFiles("containerd", engine.socket, path, config_source="" if path == CONFIG else "file")


def containerd_of(engine: Engine) -> Containerd:
    found = engine.containerd if isinstance(engine, Embedded) else engine
    if not isinstance(found, Containerd):
        raise NotCheckedError(f"the GPU Operator does not support {engine.title}")
    return found


def _files_of_k3s(engine: K3sFamily) -> EngineFiles:
    """Return the files that the installer must use under k3s or RKE2.

    k3s finds the Operator's binaries itself, unless the user's template is plain TOML. The installer cannot
    parse any other template, and one that it makes lacks the CNI's settings.
    """
    is_frozen = engine.has_template and not (engine.template.has_actions or engine.operator_writes_template)
    config = engine.template_path if is_frozen else engine.path(RENDERED)
    drop_in = next((path for path in engine.imports.paths if path.endswith("/" + OPERATOR_DROP_IN)), "")
    return EngineFiles("containerd", engine.socket, config, drop_in, "file", not (is_frozen or drop_in))
