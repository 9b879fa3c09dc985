"""`cluster pods`, on a real API server."""

import pytest

from tests.support.kube.played_pods import add_node, add_pod, set_status
from tests.support.kube.workloads import documented_rules

pytestmark = pytest.mark.conda


def test_pods_sets_grants_against_what_is_advertised(server, gpunode):
    add_node(server, "cpu", gpus=None)
    add_pod(server, "holder")
    add_pod(server, "web", gpus=0)
    add_pod(server, "queued", on=None, gpus=2)
    set_status(server, add_pod(server, "done"), "Succeeded")
    limited = server.limited_kubeconfig(documented_rules("pods"))
    code, text, _ = gpunode("pods", kubeconfig=limited)
    assert code == 0
    assert text.splitlines()[:4] == [
        "[gpu] 1 of 1 nvidia.com/gpu granted",
        "  default/holder: 1 nvidia.com/gpu, Running",
        "Waiting for a Node:",
        "  default/queued: 2 nvidia.com/gpu, Pending",
    ]
    (node,) = gpunode("pods", "--json")[1]["holders"]["nodes"]
    assert (node["gpus"], node["pods"][0]["memory_bytes"], node["pods"][0]["has_gpu"]) == (None, None, None)
