"""What every cluster command builds on."""

import pytest

from gpunode.kube.errors import RefusedError
from gpunode.rules.cluster.model.gpu_resources import GPU, advertised, asked_by
from tests.support.kube.api_objects import container, node, view


def test_a_resource_is_asked_for_once_even_if_it_is_refused():
    seen = view(nodes=[node("a")], forbidden=["pods"])
    for _ in range(2):
        assert len(seen.listed("nodes")) == 1
        with pytest.raises(RefusedError):
            seen.listed("pods")
    assert seen.reader.calls == ["nodes", "pods"]
    assert seen.fetched("nodes", "b") is None


@pytest.mark.parametrize(("text", "count"), [("0", 0), ("8", 8), ("1k", 1000), ("1Ki", 1024), ("1e3", 1000)])
def test_quantities_are_read_as_the_server_writes_them(text, count):
    assert advertised(node("a", text))[GPU] == count


def test_a_pod_asks_for_what_the_scheduler_counts():
    sidecar, both = container(1, restartPolicy="Always"), [container(1), container(1)]
    assert asked_by({"initContainers": [container(1)], "containers": both})[GPU] == 2
    assert asked_by({"initContainers": [sidecar], "containers": both})[GPU] == 3
    assert asked_by({"initContainers": [sidecar, container(4)], "containers": both})[GPU] == 5
    assert not asked_by({"containers": [container(0)]})
