"""Nodes for the lab's own tests."""

import os
import uuid
from collections.abc import Callable

import pytest

from lab import Node
from tests.support.kube.live_cluster import (
    aks_no_ssh,
    cluster_no_ssh,
    empty_cluster,
    pod_without_devices,
    shared_cluster_node,
)

__all__ = ["aks_no_ssh", "cluster_no_ssh", "empty_cluster", "pod_without_devices", "shared_cluster_node"]

_NVIDIA_HANDLER = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "/usr/bin/nvidia-container-runtime", SystemdCgroup = true}
"""


@pytest.fixture
def stand_ins_only() -> None:
    """For tests of the fault switches and other traits that NVIDIA's own programs do not share."""
    if os.environ.get("GPUNODE_LAB_OVERLAY"):
        pytest.skip("GPUNODE_LAB_OVERLAY replaces the stand-ins")


@pytest.fixture
def name() -> str:
    return f"lab-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def working_node(boot: Callable[..., Node]) -> Node:
    """containerd 1.7 with the nvidia handler, added without gpunode."""
    node = boot("containerd-1.7")
    node.exec("tee", "-a", "/etc/containerd/conf.d/10-cri.toml", input=_NVIDIA_HANDLER, check=True)
    node.exec("systemctl", "restart", "containerd", check=True)
    return node
