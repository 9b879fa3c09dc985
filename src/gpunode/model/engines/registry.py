"""Every engine that gpunode can configure. kind is not one: it is Docker, with a containerd in each node."""

from gpunode.model.engine import Engine
from gpunode.model.engines.containerd.engine import Containerd
from gpunode.model.engines.crio.engine import Crio
from gpunode.model.engines.docker.engine import Docker
from gpunode.model.engines.k0s.engine import K0s
from gpunode.model.engines.k3s.family import K3s, Rke2
from gpunode.model.engines.microk8s import MicroK8s
from gpunode.model.engines.podman import Podman

ENGINES: tuple[type[Engine], ...] = (K3s, Rke2, Containerd, Docker, Crio, Podman, K0s, MicroK8s)
