import pytest

from gpunode.cluster.workloads import recovery, smoke
from gpunode.kube.api import Api
from gpunode.kube.resources import path_of
from tests.support.kube.played_pods import add_node
from tests.support.kube.workloads import runner


@pytest.fixture
def server(api_server, monkeypatch):
    monkeypatch.setattr(recovery, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(smoke, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(smoke, "EVENTS_SECONDS", 0)
    add_node(api_server, "gpu", gpus=1)
    yield api_server
    for resource in ("deployments", "replicasets", "statefulsets", "daemonsets"):
        api_server.request("DELETE", path_of(resource, namespace="default"))
    api_server.request("DELETE", path_of("runtimeclasses"))


@pytest.fixture
def gpunode(server, capsys):
    return runner(capsys, server.kubeconfig)


@pytest.fixture
def after_writes(monkeypatch):
    """Calls a function with the answer to each real `create` of a resource."""

    def stage(resource, react):
        send = Api.request

        def request(self, verb, asked, name="", namespace="", body=None, query=None):
            answer = send(self, verb, asked, name, namespace, body, query)
            if (verb, asked) == ("create", resource) and "dryRun" not in query:
                react(answer)
            return answer

        monkeypatch.setattr(Api, "request", request)

    return stage
