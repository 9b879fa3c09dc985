"""RKE2, server or agent, from its tarball or its packages.

A server runs etcd from its first start, and the first one's files never show that others have joined.
So any server may have peers.
"""

from gpunode.model.edits import Edit, Notice
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.k3s.installs import reads_of


class Rke2(K3sFamily):
    name = "rke2"
    units = ("rke2-server.service", "rke2-agent.service")
    start_seconds = 600  # A server is ready only once its static pods are.
    current_binaries = "bin"
    reads = reads_of(name, units, timed=(current_binaries,))

    def restart_notices(self) -> list[Edit]:
        text = (
            f"Restarting {self.unit_name} stops its kubelet and its supervisor until it is back. Its API "
            "server and etcd are static pods, which pause only if their manifests come out differently."
        )
        return [*([Notice(text)] if self.is_server else []), *super().restart_notices()]
