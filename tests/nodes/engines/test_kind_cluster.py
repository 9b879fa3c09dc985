"""`kind-no-nvidia-smi` from its symptom alone, with a real kubelet in the kind node."""

import pytest

from lab import workloads
from lab.scenarios.scenario import LIST_GPUS
from tests.support.founding import User
from tests.support.kube.live_cluster import BEFORE_ANY_KUBELET, tunables

pytestmark = [pytest.mark.lab, pytest.mark.conda]


def gpus_of_the_hosts_docker(bench):
    asks = "--runtime=nvidia --env=NVIDIA_VISIBLE_DEVICES=all"
    bench.sh("docker load -i /usr/lib/gpunode-lab/image.tar")
    return bench.sh(f"docker run --rm --network=none {asks} lab.invalid/busybox:1 nvidia-smi -L").count(
        "UUID"
    )


@pytest.mark.extended
def test_kind_no_nvidia_smi_in_the_cluster(boot, tmp_path):
    bench = boot("kind-no-nvidia-smi-cluster")
    cluster = bench.node.cluster
    (status,) = cluster.wait_for_pod("gpu-pod", "Failed")["status"]["containerStatuses"]
    assert '"nvidia-smi": executable file not found' in status["state"]["terminated"]["message"]
    (condition,) = cluster.wait_for_pod("greedy", "Pending")["status"]["conditions"]
    assert "Insufficient nvidia.com/gpu" in condition["message"]
    assert tunables() == BEFORE_ANY_KUBELET

    assert gpus_of_the_hosts_docker(bench) == 2

    user = User(bench.node, tmp_path)
    first = user.deploy()
    under_runc, mismatch = map(first.finding, ("nvidia-not-default-runtime", "device-list-strategy-mismatch"))
    assert first.code == 1 and "default/gpu-pod" in under_runc.text
    check = [*mismatch.command("gpunode cluster check"), "--kubeconfig", cluster.kubeconfig]
    said = " ".join(user.type(check).text.split())
    assert "default/greedy asks for 3 nvidia.com/gpu, but no Node has more than 2." in said
    assert "gpu-pod-under-runc" in said and "device-plugin-strategy-refused" in said

    assert user.deploy(**under_runc.settings(), **mismatch.settings()).code == 0
    cluster.kubectl("delete", "pod", "gpu-pod", "greedy")
    cluster.create(workloads.pod("gpu-pod", *LIST_GPUS))
    assert "GPU 0" in cluster.logs(cluster.wait_for_pod("gpu-pod", "Succeeded", "Failed"))
    assert user.type(check).code == 0
    assert gpus_of_the_hosts_docker(bench) == 2
