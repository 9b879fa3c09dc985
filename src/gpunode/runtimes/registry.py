"""Every engine that gpunode can configure. kind is not one: it is Docker, with a containerd in each node."""

from gpunode.runtimes.containerd import Containerd
from gpunode.runtimes.crio import Crio
from gpunode.runtimes.docker import Docker
from gpunode.runtimes.engine import Engine
from gpunode.runtimes.k0s import K0s
from gpunode.runtimes.k3s import K3s
from gpunode.runtimes.microk8s import MicroK8s
from gpunode.runtimes.podman import Podman
from gpunode.runtimes.rke2 import Rke2

ENGINES: tuple[type[Engine], ...] = (K3s, Rke2, Containerd, Docker, Crio, Podman, K0s, MicroK8s)
