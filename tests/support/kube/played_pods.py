"""Pods on a real API server, for tests that play kubelet and controller."""

from gpunode.kube.resources import path_of
from tests.support.kube import api_objects
from tests.support.kube.workloads import owned_by, workload

PODS = "/api/v1/namespaces/default/pods"
RUNNING = {"running": {}}


def add_node(server, name, **details):
    server.request("POST", "/api/v1/nodes", api_objects.node(name, **details))


def create(server, manifest):
    return server.request("POST", path_of(manifest["kind"].lower() + "s", namespace="default"), manifest)


def set_status(server, pod, phase, state=None, **more):
    statuses = [
        {"name": spec["name"], "state": state, "image": "", "imageID": "", "ready": False, "restartCount": 0}
        for spec in pod["spec"]["containers"]
        if state
    ]
    ready = [{"type": "Ready", "status": str(phase == "Running")}]
    status = {"phase": phase, "conditions": ready, "containerStatuses": statuses, **more}
    path = path_of("pods/status", pod["metadata"]["name"], pod["metadata"]["namespace"])
    return server.request("PATCH", path, {"status": status})


def add_pod(server, name, owner=None, on="gpu", **details):
    pod = api_objects.pod(name, on, **details)
    if owner:
        pod["metadata"] |= {"labels": {"app": "web"}, "ownerReferences": owned_by(owner)}
    pod = server.request("POST", PODS, pod)
    return set_status(server, pod, "Running", RUNNING) if on else pod


def deploy(server, **spec):
    """A Deployment's ReplicaSet."""
    replicas = workload("ReplicaSet")
    replicas["metadata"]["ownerReferences"] = owned_by(create(server, workload("Deployment", **spec)))
    return create(server, replicas)


def staying(server):
    pods = server.request("GET", "/api/v1/pods")["items"]
    return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]
