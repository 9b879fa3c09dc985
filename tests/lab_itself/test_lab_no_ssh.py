"""The clusters whose Nodes have no sshd show their users' symptoms."""

import runpy
import subprocess
import sys

import pytest

from lab import LabError, Node, workloads
from lab.machine import Machine
from tests.support.project import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.conda, pytest.mark.extended]

ASK_THE_SERVICE = """
import ssl, sys, urllib.request
account, address = sys.argv[1:]
headers = {"Authorization": "Bearer " + open(account + "/token").read()}
request = urllib.request.Request(f"https://{address}/api", headers=headers)
print(urllib.request.urlopen(request, context=ssl.create_default_context(cafile=account + "/ca.crt")).status)
"""


def cli(*arguments):
    subprocess.run([sys.executable, "-m", "lab", *arguments], cwd=PROJECT, check=True)


def pod_on(node, name, **options):
    pod = workloads.pod(name, gpus=0, **options)
    pod["spec"].update(nodeName=node.cluster.node_name, hostNetwork=True)
    pod["spec"]["containers"][0]["image"] = "busybox:1.37"
    return pod


def events(cluster, name):
    listing = cluster.request("GET", f"/api/v1/events?fieldSelector=involvedObject.name={name}")
    return "\n".join(event["message"] for event in listing["items"])


def has_sshd(node):
    return node.exec("pgrep", "sshd").returncode == 0


def test_neither_of_two_nodes_has_sshd_or_the_runtime_and_down_removes_both(cluster_no_ssh):
    first, second = cluster_no_ssh.nodes
    data = {"gpu_kubeconfig": str(first.kubeconfig)}
    hosts = runpy.run_path(first.inventory)["gpu_nodes"]
    assert hosts == [(f"@kubernetes/{first.name}", data), (f"@kubernetes/{first.name}-2", data)]
    first.cluster.create(workloads.RUNTIME_CLASS)
    for node in (first, second):
        cluster = node.cluster
        assert not has_sshd(node)
        found = cluster.node(cluster.node_name)
        assert found["metadata"]["labels"]["nvidia.com/gpu.present"] == "true"
        assert found["status"]["nodeInfo"]["systemUUID"] == node.system_uuid
        cluster.create(pod_on(node, node.name, runtime_class="nvidia"))
    symptom = 'no runtime for "nvidia" is configured'
    cluster.wait_for(symptom, lambda: all(symptom in events(cluster, one.name) for one in (first, second)))

    cli("down", first.name)
    for machine in (Machine(first.name), Machine(second.name)):
        assert not machine.folder.exists()
        assert not machine.network.namespace.exists()


def test_a_pods_account_reaches_the_service_after_a_reboot_and_a_restart_of_the_api_server(cluster_no_ssh):
    second = cluster_no_ssh.nodes[1]
    cluster = second.cluster
    second.reboot()
    cli("api-server", second.name, "stop")
    with pytest.raises(LabError, match="got no answer"):
        cluster.node(cluster.node_name)
    cli("api-server", second.name, "start")

    cluster.create(pod_on(second, "client"))
    pod = cluster.wait_for_pod("client")
    address = cluster.exec(pod, "sh", "-c", "printf $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT").stdout
    # Busybox checks no certificate, so the node's Python asks, on the same network and with the pod's files.
    volumes = f"/var/lib/kubelet/pods/{pod['metadata']['uid']}/volumes"
    account = cluster.on_node("find", volumes, "-name", "kube-api-access-*").strip()
    assert cluster.on_node("python3", "-c", ASK_THE_SERVICE, account, address) == "200\n"


def test_the_aks_pod_finds_no_device_node(aks_no_ssh):
    cluster = aks_no_ssh.cluster
    assert not has_sshd(aks_no_ssh)
    node = cluster.node(cluster.node_name)
    assert node["spec"]["providerID"].startswith("azure:///")
    assert node["metadata"]["labels"]["kubernetes.azure.com/agentpool"] == "gpu"
    assert node["status"]["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://1.7")
    name = cluster.wait_for_pod("trainer", "Pending")["metadata"]["name"]
    symptom = "lstat /dev/nvidiactl: no such file or directory"
    cluster.wait_for(symptom, lambda: symptom in events(cluster, name))

    aks_no_ssh.exec("sh", "-c", "cp -a /run/nvidia/driver/dev/nvidia* /dev", check=True)
    assert cluster.exec(cluster.wait_for_pod("trainer"), "nvidia-smi", "-L").stdout.count("GPU-") == 1


def test_a_node_of_another_scenario_joins_and_leaves(empty_cluster, boot):
    cluster = empty_cluster.cluster
    with pytest.raises(LabError, match="cannot join a cluster"):
        boot("k3s", join=empty_cluster)
    node = boot("containerd-1.7", join=empty_cluster)
    assert has_sshd(empty_cluster)
    assert not has_sshd(node)
    cluster.create(pod_on(node, "guest"))
    assert cluster.exec(cluster.wait_for_pod("guest"), "hostname").stdout == f"{node.name}\n"

    node.down()
    assert cluster.kubectl("get", "nodes,pods", "-o", "name").stdout == f"node/{cluster.node_name}\n"


def test_a_second_name_that_is_taken_fails_the_first_and_is_left_alone(name):
    other = Node.up(f"{name}-2", "no-gpu")
    try:
        with pytest.raises(LabError, match=f"node {name}-2 exists"):
            Node.up(name, "cluster-no-ssh")
        assert not Machine(name).folder.exists()
        assert other.boot_id
    finally:
        other.down()
