"""Printed manifests and time-slicing by group, on real kubelets."""

import pytest

from gpunode.cluster.setup.plugin import NAME
from lab import workloads
from tests.support import working
from tests.support.kube.cluster_setup import Fleet
from tests.support.kube.live_cluster import empty_cluster, shared_cluster_node
from tests.support.nodes import run

__all__ = ["empty_cluster", "shared_cluster_node"]
pytestmark = [pytest.mark.lab, pytest.mark.conda, pytest.mark.extended]


def plugin_pod(cluster):
    query = f"labelSelector=app.kubernetes.io/name={NAME}&fieldSelector=spec.nodeName={cluster.node_name}"
    (pod,) = cluster.request("GET", f"/api/v1/pods?{query}")["items"]
    return pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]


def test_printed_manifests_make_the_kubelet_advertise_and_print_the_same_again(empty_cluster):
    cluster = empty_cluster.cluster

    def gpunode(command, *options):
        hosts = (empty_cluster.inventory, "--data", "gpu_time_slicing=3")
        done = run("gpunode", "cluster", command, *hosts, *options, "--kubeconfig", cluster.kubeconfig)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    first = gpunode("apply", "--device-plugin", "--print")
    assert cluster.kubectl("apply", "-f", "-", input=first.stdout).returncode == 0
    (command,) = (line.strip(" `").split() for line in first.stderr.splitlines() if "`kubectl" in line)
    assert cluster.kubectl(*command[1:]).returncode == 0
    cluster.wait_for_gpus(6)

    assert gpunode("apply", "--device-plugin", "--print").stdout == first.stdout
    said = gpunode("apply", "--device-plugin", "-y").stdout
    assert "applies it from printed manifests, and it is up to date" in said and "No change needed" in said
    assert "warning:" not in gpunode("check").stdout
    assert cluster.kubectl("delete", "-f", "-", input=first.stdout).returncode == 0
    assert cluster.kubectl("label", "node", cluster.node_name, "gpunode/time-slicing-").returncode == 0


def test_two_groups_get_their_numbers_and_a_change_restarts_one_plugin(
    empty_cluster, boot, tmp_path, monkeypatch, capsys
):
    """The hosts are made up, with the Nodes' identities, since the second has no sshd."""
    nodes = {"a": empty_cluster, "b": boot("operator-healthy", join=empty_cluster).node}
    a, b = (node.cluster for node in nodes.values())
    fleet = Fleet(tmp_path, monkeypatch, capsys)
    for name, node in nodes.items():
        working.on_containerd(fleet.add(name)).state["system_uuid"] = node.system_uuid

    def gpunode(*arguments):
        status, out, said = fleet.run("cluster", *arguments, "--kubeconfig", a.kubeconfig)
        assert status == 0, out + said
        return out

    fleet.slice(a=1, b=4)
    gpunode("apply", "inventory", "--device-plugin", "-y")
    a.wait_for_gpus(2)
    b.wait_for_gpus(8)
    untouched = plugin_pod(b)
    a.create(workloads.pod("holder", runtime_class="nvidia"))
    holder = a.wait_for_pod("holder")

    for replicas in (4, 3, 1):
        fleet.slice(a=replicas, b=2)
        gpunode("apply", "inventory", "--limit", "a", "-y")
        a.wait_for_gpus(2 * replicas)
        assert plugin_pod(b) == untouched
    b.wait_for_gpus(8)
    assert "GPU 0" in a.exec(holder, "nvidia-smi", "-L").stdout
    assert "warning:" not in gpunode("check")
