"""Fixtures for clusters with a node. Each gives a `lab.Node`, whose `.cluster` is the cluster.

Import them, and `shared_cluster_node`, into a conftest.py. Mark the tests `lab` and `conda`.
"""

import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

import lab
from lab.machine import Machine
from lab.scenarios.cluster import deploy_time_sliced_pods
from tests.support.project import PROJECT

_CHANGED_SINCE_BOOT = (
    *("find", "/etc", "/var/lib/gpunode", "-path", "/etc/gpunode-lab", "-prune"),
    *("-o", "-newer", "/etc/kubernetes/kubelet.conf", "-print"),
)

_TUNABLES = ("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops")


def tunables():
    """This machine's values of what a kubelet would set."""
    return [Path("/proc/sys", name).read_text() for name in _TUNABLES]


BEFORE_ANY_KUBELET = tunables()


@contextmanager
def _booted(scenario, **options):
    node = lab.Node.up(f"t-{uuid.uuid4().hex[:8]}", scenario, **options)
    try:
        yield node
    finally:
        node.down()


@pytest.fixture(scope="module")
def shared_cluster_node():
    """A module's tests share it. It does not last the session, since an idle cluster costs CPU time."""
    with _booted("cluster") as node:
        yield node


@pytest.fixture
def empty_cluster(shared_cluster_node):
    """The `cluster` scenario, with no workload. It is made anew only if a test changed or ended it."""
    node = shared_cluster_node
    if not Machine(node.name).control_plane_group.path.exists() or node.exec(*_CHANGED_SINCE_BOOT).stdout:
        node.down()
        return lab.Node.up(node.name, "cluster")
    node.nvml_fault(None)
    node.cluster.clear()
    node.cluster.set_cordon(node.cluster.node_name, False)
    return node


@pytest.fixture
def pod_without_devices(empty_cluster):
    """That scenario on the shared node, whose inventory does not set `gpu_default_runtime`."""
    deploy_time_sliced_pods(empty_cluster.cluster)
    return empty_cluster


@pytest.fixture
def cluster_no_ssh():
    """The first of its two nodes. `.nodes` has both, and so has its inventory."""
    with _booted("cluster-no-ssh") as node:
        yield node


@pytest.fixture
def aks_no_ssh():
    """Its Deployment `trainer` cannot start."""
    with _booted("aks-no-ssh") as node:
        yield node


@pytest.fixture
def helm_wrong_cluster():
    """The project and its Python are at their own paths in the node, for `gpunode_in`."""
    paths = {str(PROJECT), sys.prefix, sys.base_prefix} - {"/usr"}
    with _booted("helm-wrong-cluster", binds={path: path for path in paths}) as node:
        yield node


@pytest.fixture
def old_cluster_url():
    """The stand-in for Kubernetes 1.13, on this machine's loopback. It needs no node."""
    program = PROJECT / "lab/parts/old-cluster/usr/lib/gpunode-lab/old-cluster"
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, program, "0"], text=True, **quiet) as server:
        yield server.stdout.readline().strip()
        server.kill()


def gpunode_in(node, *arguments, **variables):
    """Run the command line as the node's root, who has that node's kubeconfigs, kubectl and Helm."""
    env = (f"{name}={value}" for name, value in {"PYTHONPATH": PROJECT / "src", **variables}.items())
    return node.exec("env", *env, str(Path(sys.executable).with_name("gpunode")), *arguments)
