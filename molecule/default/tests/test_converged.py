import pytest

from lab import Node
from tests.support.nodes import Bench


@pytest.fixture
def bench():
    return Bench(Node.get("molecule"))


def test_the_gpu_pod_lists_its_gpus(bench):
    assert bench.lists_gpus()


def test_k3s_runs_with_nvidia_as_its_default(bench):
    assert bench.host.service("k3s").is_running
    rendered = bench.host.file("/var/lib/rancher/k3s/agent/etc/containerd/config.toml")
    assert rendered.contains('default_runtime_name = "nvidia"')


def test_the_device_nodes_are_looked_after(bench):
    assert bench.host.service("gpunode-devices").is_enabled
    assert bench.host.file("/dev/char/195:255").linked_to == "/dev/nvidiactl"
