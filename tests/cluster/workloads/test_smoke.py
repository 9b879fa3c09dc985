"""`cluster smoke`, on a real API server."""

import os
import signal
import subprocess
from datetime import timedelta

import pytest

from gpunode.cluster.workloads import smoke, smoke_pods
from gpunode.formats import process_mark
from gpunode.kube.api import Api
from gpunode.kube.errors import UnavailableError
from gpunode.kube.resources import path_of
from tests.support.kube import api_objects
from tests.support.kube.played_pods import PODS, add_node, add_pod, set_status, staying
from tests.support.kube.workloads import NO_DEVICES, PASSING, documented_rules

pytestmark = pytest.mark.conda


def bind(server, pod):
    """As the scheduler would. Gives the Node's name."""
    if "nodeName" not in pod["spec"]:
        required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        (pod["spec"]["nodeName"],) = required["nodeSelectorTerms"][0]["matchFields"][0]["values"]
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        binding = {"metadata": {"name": name}, "target": {"name": pod["spec"]["nodeName"]}}
        server.request("POST", path_of("pods/binding", name, namespace), binding)
    return pod["spec"]["nodeName"]


def finish(server, pod, text=PASSING):
    bind(server, pod)
    code = int(text != PASSING)
    ended = {"exitCode": code, "reason": "Error" if code else "Completed", "message": text}
    set_status(server, pod, "Failed" if code else "Succeeded", {"terminated": ended})


def results(document):
    return {row["node"]: row["check"]["result"] for row in document["smoke"]}


def test_smoke_reports_each_node_under_the_restricted_profile(server, gpunode, after_writes):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    server.request("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})
    server.request("POST", path_of("runtimeclasses"), api_objects.runtime_class())
    add_pod(server, "holder")
    add_node(server, "good", taints=[{"key": "sku", "value": "gpu", "effect": "NoExecute"}])
    add_node(server, "runc", handlers=["", "runc"])
    add_node(server, "cordoned", unschedulable=True)
    add_node(server, "no-plugin", gpus=None, labels={"nvidia.com/gpu.present": "true"})
    add_node(server, "cpu", gpus=None)
    for name in ("no-image", "no-sandbox", "no-handler", "silent"):
        add_node(server, name)
    made, at_once = {}, []

    def kubelet(pod):
        node = bind(server, pod)
        made[node] = pod["spec"]
        at_once.append(len(staying(server)) - 1)
        if node in ("good", "runc"):
            finish(server, pod, PASSING if node == "good" else NO_DEVICES)
        elif node == "no-image":
            set_status(server, pod, "Pending", {"waiting": {"reason": "ImagePullBackOff"}})
        elif node in ("no-sandbox", "no-handler"):
            handler = "nvidia" if node == "no-sandbox" else "other"
            about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
            event = {"metadata": {"name": node}, "involvedObject": about, "type": "Warning"}
            event |= {
                "reason": "FailedCreatePodSandBox",
                "message": f'no runtime for "{handler}" is configured',
            }
            server.request("POST", path_of("events", namespace="strict"), event)

    after_writes("pods", kubelet)
    limited = server.limited_kubeconfig(documented_rules("smoke"))
    code, document, _ = gpunode(
        "smoke", "-n", "strict", "--parallel=2", "--timeout=1", "--json", kubeconfig=limited
    )
    assert results(document) == {
        "good": "passed",
        **dict.fromkeys(["runc", "no-plugin", "no-sandbox", "no-handler"], "failed"),
        **dict.fromkeys(["gpu", "cordoned", "no-image", "silent"], "not-checked"),
    }
    by_node = {row["node"]: row for row in document["smoke"]}
    assert by_node["no-sandbox"]["causes"][0]["rule"] == "runtime-not-registered"
    assert "in use by default/holder" in by_node["gpu"]["check"]["detail"]
    assert made["good"]["runtimeClassName"] == "nvidia" and "runtimeClassName" not in made["runc"]
    assert {"key": "sku", "operator": "Exists"} in made["good"]["tolerations"]
    assert (code, max(at_once), staying(server)) == (1, 2, ["holder"])


def test_a_dry_smoke_names_the_nodes_and_makes_no_pod(server, gpunode, after_writes):
    made = []
    after_writes("pods", made.append)
    add_node(server, "second")
    code, text, _ = gpunode("smoke", "--dry")
    assert (code, made) == (2, []) and "second" in text and "would run on this Node" in text


def test_smoke_goes_by_the_scheduler_unless_that_could_preempt(server, gpunode, after_writes):
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    server.request("POST", classes, {"metadata": {"name": "low"}, "value": -1})
    add_node(server, "shared")
    add_pod(server, "batch", on="shared", priorityClassName="low")
    server.request("DELETE", f"{classes}/low")
    lost = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    lost["message"] = "1 Insufficient nvidia.com/gpu"

    def cluster(pod):
        if "nodeName" in pod["spec"]:
            return finish(server, pod)
        return set_status(server, pod, "Pending", conditions=[lost])

    after_writes("pods", cluster)
    code, document, _ = gpunode("smoke", "--json")
    assert (code, results(document)) == (1, {"gpu": "not-checked", "shared": "passed"})
    assert "scheduler cannot place" in document["smoke"][0]["check"]["detail"]
    assert staying(server) == ["batch"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_smoke_cleans_up_after_a_signal(server, gpunode, after_writes, number):
    before = signal.signal(number, signal.default_int_handler)  # Under nohup it would be ignored.
    after_writes("pods", lambda _: os.kill(os.getpid(), number))
    try:
        code, document, _ = gpunode("smoke", "--json")
    finally:
        signal.signal(number, before)
    assert (code, document["left_behind"], server.request("GET", PODS)["items"]) == (130, [], [])


def test_smoke_outlasts_lost_answers_and_names_what_it_cannot_remove(
    server, gpunode, after_writes, monkeypatch
):
    send, outage = Api._send, []

    def flaky(self, *arguments):
        if outage and outage.pop():
            raise UnavailableError("the server is away")
        return send(self, *arguments)

    def lose_the_answer(pod):
        finish(server, pod)
        outage.extend([True, False, True, False, False, False, True, True])
        raise UnavailableError("the connection was lost")

    monkeypatch.setattr(Api, "_send", flaky)
    after_writes("pods", lose_the_answer)
    code, document, _ = gpunode("smoke", "--json")
    assert (code, results(document), outage, server.pods("gpu")) == (0, {"gpu": "passed"}, [], [])

    monkeypatch.setattr(smoke, "WAIT_SECONDS", 0.1)
    monkeypatch.setattr(
        Api, "_send", lambda self, *rest: (outage.append(True) if outage else None) or flaky(self, *rest)
    )
    code, document, said = gpunode("smoke", "--json")
    assert (code, document["left_behind"]) == (
        1,
        staying(server),
    ) and "kubectl delete pod -n default -l" in said
    assert len(document["left_behind"]) == 1


def test_smoke_removes_leftovers_and_spares_a_run_that_goes_on(server, gpunode, after_writes, monkeypatch):
    with subprocess.Popen(["true"]) as dead:
        here = process_mark.runner().partition("/")[0]
    marks = {
        "killed": f"{here}/{dead.pid}",
        "concurrent": process_mark.runner(),
        "far": "x/1",
        "expired": "x/1",
    }
    for name, mark in marks.items():
        pod = api_objects.pod(
            name, "gpu", gpus=int(name == "killed"), activeDeadlineSeconds=1 if name == "expired" else 600
        )
        pod["metadata"] |= {"labels": {"gpunode/smoke": name}, "annotations": {"gpunode/runner": mark}}
        server.request("POST", PODS, pod)
    monkeypatch.setattr(smoke_pods, "MARGIN", timedelta(seconds=-2))
    after_writes("pods", lambda pod: finish(server, pod))
    assert gpunode("smoke")[0] == 0
    assert staying(server) == ["concurrent", "far"]


def test_smoke_makes_no_pod_that_it_could_not_remove_or_place(server, gpunode):
    rules = documented_rules("smoke")
    rules[0]["verbs"].remove("delete")
    assert "`delete` on `pods`" in gpunode("smoke", kubeconfig=server.limited_kubeconfig(rules))[2]
    assert "'0' is not a time" in gpunode("smoke", "--timeout=0")[2]
    assert "no Node typo" in gpunode("smoke", "--node=typo")[2]
    assert "no Node that matches a=b" in gpunode("smoke", "-l", "a=b")[2]
    assert 'RuntimeClass "typo" not found' in gpunode("smoke", "--runtime-class=typo")[2]
    assert staying(server) == []
