import pytest

from gpunode.kube import cordon, eviction
from gpunode.kube.api import Api
from gpunode.kube.drain import Cluster
from tests.support.kube.cluster import api_server, running_api_server

__all__ = ["api_server", "running_api_server"]


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(eviction, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(cordon, "RETRY_SECONDS", 0.01)


@pytest.fixture
def cluster(api_server):
    """Has one Node, `gpu`."""
    api_server.add_node("gpu", "uuid-of-gpu")
    return Cluster(str(api_server.kubeconfig), None)


@pytest.fixture
def around(monkeypatch):
    """Stages a race: `before` and `after` run around the first real write to a resource."""

    def stage(resource, before=lambda: None, after=lambda: None):
        send, staged = Api.request, [True]

        def request(self, verb, asked, name="", namespace="", body=None, query=None):
            arguments = (self, verb, asked, name, namespace, body, query)
            if not (staged and asked == resource and body and "dryRun" not in query):
                return send(*arguments)
            staged.clear()
            before()
            answer = send(*arguments)
            after()
            return answer

        monkeypatch.setattr(Api, "request", request)

    return stage
