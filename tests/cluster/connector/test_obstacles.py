"""Whatever keeps the pod off a Node is named, and no pod is left."""

import pytest

from tests.support.kube.through_pods import gpunode, sh, shells, target
from tests.support.nodes import run

pytestmark = [pytest.mark.lab, pytest.mark.conda]

NODES = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}
PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "get", "delete"]}


def failure(cluster, hosts, **settings):
    status, (report,) = gpunode("doctor", hosts, **{"kubeconfig": str(cluster.kubeconfig), **settings})
    assert (status, report["status"]) == (1, "failed") and not shells(cluster)
    return report["message"]


def test_what_the_api_server_alone_can_tell(cluster, api_server):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    api_server.request("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})
    said = failure(api_server, "@kubernetes/gpu", pod_namespace="strict")
    assert 'strict enforces the Pod Security level "baseline"' in said and "Set gpu_pod_namespace" in said
    assert "has no namespace nowhere" in failure(api_server, "@kubernetes/gpu", pod_namespace="nowhere")
    assert "has no Node named gpv" in failure(api_server, "@kubernetes/gpv")
    reader = str(api_server.limited_kubeconfig([NODES]))
    assert "RBAC verb `create` on `pods`" in failure(api_server, "@kubernetes/gpu", kubeconfig=reader)
    silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    api_server.request("PATCH", "/api/v1/nodes/gpu/status", silent)
    assert "has stopped reporting" in failure(api_server, "@kubernetes/gpu")


@pytest.mark.parametrize(
    ("hosts", "said"),
    [
        ("@kubernetes", "needs a Node or a label selector"),
        ("@kubernetes/pool=gpu,zone=a", "as in @kubernetes/pool=gpu+zone=a"),
        ("@kubernetes/gpu,!spot", "as in @kubernetes/gpu+!spot"),
        ("@kubernetes/pool=none", "selects no Node"),
        ("@kubernetes/pool=a=b", "cannot list the Nodes of @kubernetes/pool=a=b"),
    ],
)
def test_a_bad_target_reaches_no_node(cluster, api_server, hosts, said):
    done = run("gpunode", "doctor", hosts, "--data", f"gpu_kubeconfig={api_server.kubeconfig}")
    assert done.returncode == 1 and said in done.stderr and not shells(api_server)


def test_a_bad_image_is_refused_unquoted_before_any_deploy_has_checked_it(cluster, api_server):
    data = ("--data", f"gpu_kubeconfig={api_server.kubeconfig}", "--data", "gpu_pod_image=me:hunter2@host/x")
    done = run("pyinfra", "@kubernetes/gpu", "exec", *data, "--", "true")
    assert done.returncode == 1 and "gpu_pod_image: should be an image" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_selectors_nodes_are_not_sought_in_another_cluster(cluster, api_server, tmp_path, monkeypatch):
    other = tmp_path / "other"
    other.write_text(api_server.kubeconfig.read_text().replace("127.0.0.1", "127.0.0.2"))
    (tmp_path / "hosts.py").write_text(f"gpu = (['@kubernetes/!spot'], {{'gpu_kubeconfig': '{other}'}})")
    monkeypatch.setenv("KUBECONFIG", str(api_server.kubeconfig))
    status, (report,) = gpunode("doctor", tmp_path / "hosts.py")
    assert status == 1 and "but the inventory gives this host the cluster at 127.0.0.2" in report["message"]


@pytest.mark.extended
def test_what_only_the_kubelet_can_tell(node):
    cluster = node.cluster
    said = failure(cluster, target(node), pod_image="lab.invalid/absent:1")
    assert "cannot pull the image lab.invalid/absent:1" in said and "Set gpu_pod_image" in said
    no_exec = str(cluster.limited_kubeconfig([NODES, PODS]))
    assert "`get` and `create` on `pods/exec`" in failure(cluster, target(node), kubeconfig=no_exec)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"limits.cpu": "1"}}}
    cluster.create({**quota, "metadata": {"name": "cpu", "namespace": "kube-public"}})
    said = failure(cluster, target(node), pod_namespace="kube-public")
    assert "quota" in said and "Set gpu_pod_namespace" in said
    assert "nope" in failure(cluster, target(node), pod_runtime_class="nope")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("program", "said"), [("python3", "needs Python 3.6 or later on the host"), ("flock", "Bottlerocket")]
)
def test_a_host_that_lacks_a_program(node, program, said):
    sh(node, f"mv /usr/bin/{program} /usr/bin/away")
    try:
        assert said in failure(node.cluster, target(node))
    finally:
        sh(node, f"mv /usr/bin/away /usr/bin/{program}")
