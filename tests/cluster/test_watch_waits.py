"""How long a watch waits for a busy API server, against a stand-in."""

import pytest

from gpunode.kube import retries
from gpunode.kube.errors import UnavailableError
from gpunode.kube.lease import Lease
from gpunode.kube.own_node import OwnNode
from tests.support.kube.played_server import server

__all__ = ["server"]


def test_a_long_wait_holds_up_neither_a_renewal_nor_a_check(server, monkeypatch):
    waits = []
    monkeypatch.setattr(retries.time, "sleep", waits.append)
    node = OwnNode("gpu", str(server.kubeconfig()), None)
    for request in (Lease(node.api, "repair", "gpu").renew, node.read):
        server.script = [(429, {"Retry-After": seconds}) for seconds in (1, 32)]
        with pytest.raises(UnavailableError, match="429"):
            request()
    assert waits == [1, 1]
