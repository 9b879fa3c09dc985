"""`@kubernetes/NODE`: a pyinfra connector that reaches a Node through a privileged pod.

pyinfra imports this module in every run, so the rest of the package is imported only where it is used.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pyinfra.api import Host, State
from pyinfra.api.exceptions import ConnectError, InventoryError

from gpunode.errors import GpunodeError
from gpunode.transport.connector import ShellConnector

if TYPE_CHECKING:
    from gpunode.transport.kubernetes.shell import PodShell


class KubernetesConnector(ShellConnector):
    """Runs commands as root on Kubernetes Nodes, with a kubeconfig and no SSH.

    It takes a Node's name or a label selector. The cluster is kubectl's, or that of `gpu_kubeconfig`.

    .. code:: shell

        pyinfra @kubernetes/gpu-1 deploys/gpu_node.py
        pyinfra @kubernetes/nvidia.com/gpu.present=true deploys/gpu_node.py
    """

    shell: "PodShell"

    def __init__(self, state: State, host: Host) -> None:
        from gpunode.transport.kubernetes.shell import PodShell
        from gpunode.transport.kubernetes.targets import pod_for

        super().__init__(state, host)
        self.pod = pod_for(host.data.dict())
        self.shell = PodShell(host, self.pod)

    @staticmethod
    def make_names_data(name: str) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
        from gpunode.transport.kubernetes.targets import hosts_of

        try:
            yield from ((host, data, []) for host, data in hosts_of(name).items())
        except GpunodeError as error:
            raise InventoryError(str(error)) from None

    def connect(self) -> None:
        try:
            self.pod.running()
        except GpunodeError as error:
            raise ConnectError(str(error)) from None

    def disconnect(self) -> None:
        self.pod.remove()

    def check_can_rsync(self) -> None:
        raise NotImplementedError("@kubernetes cannot carry rsync. Use files.sync or files.put.")
