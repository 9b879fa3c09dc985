"""A plan says when its repair will not last."""

import pytest

from gpunode.kube.nodes import parse_node
from gpunode.model.snapshot.workloads import Membership
from gpunode.onhost.collect.volatile import is_in_memory
from gpunode.onhost.system.processes import Mount

DISK = Mount("/", "/", "ext4", ["rw"])


def notices(host, **metadata):
    pool = parse_node({"metadata": {"name": "gpu", **metadata}}).pool
    session = host.session()
    session.node_cache = type("Cache", (), {"membership": lambda *_: Membership(node="gpu", pool=pool)})()
    return [notice for notice in session.plan().notices if "will not last" in notice]


@pytest.mark.parametrize(
    ("metadata", "said"),
    [
        ({"labels": {"kubernetes.azure.com/agentpool": "gpu"}}, "AKS replaces this Node"),
        (
            {"labels": {"eks.amazonaws.com/nodegroup": "gpu"}},
            "same change in the node group's launch template",
        ),
        ({"labels": {"kubernetes.azure.com/agentpool": "", "karpenter.sh/nodepool": "gpu"}}, "Karpenter"),
        ({"annotations": {"cluster.x-k8s.io/machine": "gpu"}}, "Cluster API replaces"),
    ],
)
def test_a_node_that_is_replaced(host, metadata, said):
    host.containerd()
    (notice,) = notices(host, **metadata)
    assert said in notice and "Helm chart" in notice
    assert not notices(host, labels={"pool": "gpu"})


def test_a_host_that_forgets_etc(host):
    host.containerd()
    host.state["is_etc_in_memory"] = True
    (notice,) = [notice for notice in host.plan().notices if "will not last" in notice]
    assert "forgets it at the next boot" in notice and "the host's image" in notice


def test_only_a_directory_whose_writes_go_to_memory_is_forgotten(tmp_path):
    def overlay(place, upper):
        return Mount("/", place, "overlay", ["rw", "lowerdir=/etc", f"upperdir={upper}"])

    memory = Mount("/", str(tmp_path.parent), "tmpfs", [])
    assert is_in_memory("/etc", [DISK, memory, overlay("/etc", tmp_path)])
    assert is_in_memory("/etc", [memory, overlay("/", tmp_path)])
    assert is_in_memory("/etc", [DISK, Mount("/", "/", "tmpfs", [])])
    assert not is_in_memory("/etc", [DISK, overlay("/etc", tmp_path)])
    assert not is_in_memory("/etc", [memory, overlay("/", tmp_path / "outside the container")])
    assert not is_in_memory(
        "/etc", [DISK, Mount("/", "/e", "tmpfs", []), Mount("/", "/etc/cni", "tmpfs", [])]
    )
