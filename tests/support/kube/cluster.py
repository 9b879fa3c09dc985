"""Fixtures for a real API server. Import `api_server` and `running_api_server` into a conftest.py."""

import pytest

import lab

DRAIN_RULES = [
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "patch"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
    {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
]


@pytest.fixture(scope="module")
def running_api_server():
    with lab.ApiServer() as server:
        yield server


@pytest.fixture
def api_server(running_api_server):
    """The module's server, running and empty whatever the last test did."""
    running_api_server.start()
    running_api_server.finishes_deletions = True
    running_api_server.clear()
    return running_api_server


def cordon_state(server, name):
    """Whether the Node is cordoned, and whether it has gpunode's mark."""
    node = server.node(name)
    annotations = node["metadata"].get("annotations", {})
    return node["spec"].get("unschedulable", False), "gpunode/cordoned" in annotations


def undisturbed_pods(server, node):
    return [
        pod["metadata"]["name"] for pod in server.pods(node) if "deletionTimestamp" not in pod["metadata"]
    ]
