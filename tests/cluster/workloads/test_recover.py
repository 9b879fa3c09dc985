"""`cluster recover`, on a real API server."""

import io
import json

import pytest

from gpunode.kube import exec as remote_command
from gpunode.kube.errors import UnavailableError
from gpunode.kube.resources import path_of
from tests.support.kube.played_pods import add_node, add_pod, create, deploy, staying
from tests.support.kube.workloads import NO_DEVICES, PASSING, documented_rules, workload

pytestmark = pytest.mark.conda


@pytest.mark.parametrize(
    ("output", "code", "result"),
    [
        (PASSING, 0, "passed"),
        (NO_DEVICES, 2, "failed"),
        ("gpunode: device /dev/nvidia0\n" + NO_DEVICES, 1, "not-checked"),
    ],
)
def test_recover_evicts_one_pod_and_checks_its_successor(
    server, gpunode, after_writes, monkeypatch, output, code, result
):
    add_node(server, "other")
    replicas = deploy(server, paused=True, replicas=2)
    add_pod(server, "sick", replicas)
    add_pod(server, "well", replicas, on="other")
    after_writes("pods/eviction", lambda _: add_pod(server, "new", replicas))
    answers = {"sick": NO_DEVICES, "new": output}
    monkeypatch.setattr(
        remote_command, "run_in", lambda _, pod, *__, seconds: (0, answers[pod["metadata"]["name"]])
    )
    limited = server.limited_kubeconfig(documented_rules("recover"))
    status, document, shown = gpunode("recover", "default/sick", "-y", "--json", kubeconfig=limited)
    report = document["recovery"]
    assert (status, report["new_pod"], report["after"][0]["result"]) == (code, "default/new", result)
    assert "is paused" in shown and "1 of them is ready" in shown and "gpunode could not check" not in shown
    assert bool(report["causes"]) == (result == "failed")
    assert staying(server) == ["new", "well"]
    assert server.request("GET", path_of("deployments", "web", "default"))["metadata"]["generation"] == 1


def test_recover_with_the_fewest_rights_restarts_and_claims_no_pass(server, gpunode, after_writes):
    daemons = create(server, workload("DaemonSet", updateStrategy={"type": "OnDelete"}))
    add_node(server, "other")
    add_pod(server, "sick", daemons)
    after_writes(
        "pods/eviction",
        lambda _: (add_pod(server, "new", daemons), add_pod(server, "elsewhere", daemons, on="other")),
    )
    limited = server.limited_kubeconfig(documented_rules("recover")[:5])
    code, text, _ = gpunode("recover", "pod/sick", "-y", kubeconfig=limited)
    assert code == 1 and "new pod: default/new, on gpu" in text and "Recovered" not in text
    assert (
        "could not check: the kubeconfig's user needs the RBAC verbs `get` and `create` on `pods/exec`"
        in text
    )
    assert "could not check that a new pod can be scheduled" in text and "`create` on `pods`" in text


def test_recover_changes_nothing_unless_confirmed(server, gpunode, monkeypatch):
    add_pod(server, "sick", deploy(server))
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    assert gpunode("recover", "sick")[0] == 2
    assert gpunode("recover", "sick", "--dry", "-y")[0] == 2
    code, document, _ = gpunode("recover", "sick", "--json")
    assert code == 1 and "pass -y" in document["error"] and not document["recovery"]["applied"]
    assert staying(server) == ["sick"]


@pytest.mark.parametrize("moment", ["during the question", "after the last look"])
def test_recover_spares_a_pod_that_took_the_name_meanwhile(server, gpunode, monkeypatch, around, moment):
    stateful = create(server, workload("StatefulSet"))
    old = add_pod(server, "web-0", stateful)

    def replace():
        server.remove_pod(old)
        add_pod(server, "web-0", stateful)

    class User:
        def readline(self, size):
            replace() if moment == "during the question" else around("pods/eviction", before=replace)
            return "y\n"

    monkeypatch.setattr("sys.stdin", User())
    code, _, said = gpunode("recover", "web-0")
    assert code == 1 and "was replaced or removed in the meantime" in said
    assert staying(server) == ["web-0"]


def test_recover_keeps_to_a_budget_unless_told_and_then_times_out(server, gpunode):
    add_pod(server, "sick", deploy(server))
    server.add_budget("guard", {"app": "web"}, allowed=0)
    code, _, said = gpunode("recover", "sick", "-y")
    assert code == 1 and "budget guard" in said and "--ignore-budget" in said
    assert staying(server) == ["sick"]
    code, document, _ = gpunode("recover", "sick", "-y", "--ignore-budget", "--timeout=1", "--json")
    assert (code, document["recovery"]["action"], staying(server)) == (1, "delete", [])
    assert document["recovery"]["problem"] == "Deployment default/web has not created a new pod"


def test_recover_goes_on_when_the_evictions_answer_is_lost(server, gpunode, after_writes):
    replicas = deploy(server)
    sick = add_pod(server, "sick", replicas)
    server.finishes_deletions = False

    def lose_the_answer(_):
        server.remove_pod(sick)
        add_pod(server, "new", replicas)
        raise UnavailableError("the connection was lost")

    after_writes("pods/eviction", lose_the_answer)
    assert gpunode("recover", "sick", "-y", "--json")[1]["recovery"]["new_pod"] == "default/new"


def test_recover_refuses_what_would_not_come_back(server, gpunode):
    def refusal(name):
        code, _, said = gpunode("recover", name, "-y")
        assert code == 1
        return said

    add_pod(server, "bare", gpus=0)
    assert "no controller" in refusal("bare")
    assert "no pod absent in the namespace default" in refusal("absent")
    job = create(server, workload("Job", backoffLimit=0))
    add_pod(server, "last-try", job, gpus=0)
    assert "its backoffLimit is 0" in refusal("last-try")
    add_pod(server, "sick", deploy(server))
    server.set_cordon("gpu", True)
    assert "its Node gpu is cordoned, and no other Node" in refusal("sick")
    classy = create(server, workload("StatefulSet", pod_spec={"runtimeClassName": "gone"}))
    add_pod(server, "web-0", classy)
    assert "no RuntimeClass gone" in refusal("web-0")
    assert staying(server) == ["bare", "last-try", "sick", "web-0"]


@pytest.mark.parametrize(
    ("pod_spec", "why"),
    [
        ({"priorityClassName": "gone"}, "no PriorityClass with name gone"),
        ({"hostPID": True}, "violates PodSecurity"),
    ],
)
def test_recover_refuses_a_pod_whose_successor_would_not_be_admitted(server, gpunode, pod_spec, why):
    add_pod(server, "web-0", create(server, workload("StatefulSet", pod_spec=pod_spec)))

    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        server.request("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": labels}})

    enforce("baseline")
    try:
        code, _, said = gpunode("recover", "web-0", "-y", "--timeout=1")
    finally:
        enforce(None)
    assert (code, staying(server)) == (1, ["web-0"]) and why in said


def test_recover_refuses_a_pod_that_has_outlived_what_it_needs(server, gpunode):
    volumes = [
        {"name": "a", "configMap": {"name": "spare", "optional": True}},
        {
            "name": "b",
            "projected": {
                "sources": [{"configMap": {"name": "model", "items": [{"key": "size", "path": "a"}]}}]
            },
        },
        {"name": "c", "persistentVolumeClaim": {"claimName": "weights"}},
        {"name": "d", "secret": {"secretName": "login"}},
    ]
    add_pod(server, "web-0", create(server, workload("StatefulSet", pod_spec={"volumes": volumes})))
    limited = server.limited_kubeconfig(documented_rules("recover"))

    def said():
        code, document, shown = gpunode("recover", "web-0", "--json", kubeconfig=limited)
        assert (code, staying(server)) == (1, ["web-0"])
        return json.dumps(document) + shown

    assert "there is no ConfigMap model" in said()
    server.request("POST", path_of("configmaps", "", "default"), {"metadata": {"name": "model"}})
    assert "the ConfigMap model has no key size" in said()
    server.request("PATCH", path_of("configmaps", "model", "default"), {"data": {"size": "7b"}})
    assert "there is no PersistentVolumeClaim weights" in said()
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = path_of("persistentvolumeclaims", "", "default")
    server.request("POST", claims, {"metadata": {"name": "weights"}, "spec": claim})
    assert "check that these still exist: login." in said()
    server.request("DELETE", claims + "/weights")
    assert "PersistentVolumeClaim weights is being deleted" in said()


def test_the_namespace_is_the_contexts(server, gpunode, tmp_path):
    config = json.loads(server.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = "kube-public"
    (tmp_path / "config").write_text(json.dumps(config))
    assert "in the namespace kube-public" in gpunode("recover", "x", kubeconfig=tmp_path / "config")[2]
