"""k3s, server or agent."""

from gpunode.model import kubernetes
from gpunode.model.edits import Edit, Notice
from gpunode.model.engines.k3s.family import K3sFamily
from gpunode.model.engines.k3s.installs import reads_of

ETCD = "server/db/etcd"
# With none of these, a server keeps its data in SQLite, which no second server can share.
SHARED_STORE = (
    "cluster-init",
    "server",
    "datastore-endpoint",
    "K3S_CLUSTER_INIT",
    "K3S_URL",
    "K3S_DATASTORE_ENDPOINT",
)


class K3s(K3sFamily):
    name = "k3s"
    units = ("k3s.service", "k3s-agent.service")
    start_seconds = 300
    current_binaries = "data/current/bin"
    reads = reads_of(name, units, timed=(ETCD, current_binaries), unshown=SHARED_STORE)

    @property
    def serves_pods(self) -> bool:
        return super().serves_pods and not self.options.is_on("docker")

    @property
    def has_no_peer(self) -> bool:
        variables = self.unit.environment if self.unit else {}
        is_shared = self.options.places(*SHARED_STORE) or any(name in variables for name in SHARED_STORE)
        return not is_shared and self.snapshot.changed_at(f"{self.options.data_dir}/{ETCD}") is None

    def restart_notices(self) -> list[Edit]:
        pause = kubernetes.api_pause(self.snapshot, self.unit_name, self.has_no_peer)
        return [*([Notice(pause)] if self.is_server else []), *super().restart_notices()]
