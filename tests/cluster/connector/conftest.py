import pytest

from tests.support.kube.live_cluster import aks_no_ssh, cluster_no_ssh, empty_cluster, shared_cluster_node

__all__ = ["aks_no_ssh", "cluster_no_ssh", "empty_cluster", "shared_cluster_node"]


@pytest.fixture
def node(empty_cluster, monkeypatch):
    """The shared Node, which kubectl's own rules lead to."""
    monkeypatch.setenv("KUBECONFIG", str(empty_cluster.kubeconfig))
    return empty_cluster
