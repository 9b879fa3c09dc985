"""What the tests of evictions and of cordons share."""

import pytest

from gpunode.kube.nodes import DrainError

OPEN, OURS, THEIRS = (False, False), (True, True), (True, False)
PODS = "/api/v1/namespaces/default/pods"
WEB = {"app": "web"}


def quiet(line):
    pass


def on(words, action):
    """A log that acts when a line has these words."""
    return lambda line: action() if words in line else None


def raiser(error):
    def act():
        raise error

    return act


def failed_drain(cluster, seconds=20, log=quiet):
    with pytest.raises(DrainError) as caught:
        cluster.drain("gpu", seconds, log)
    return caught.value


def add_guarded_pod(server, allowed=0):
    server.add_pod("web", "gpu", labels=WEB)
    server.add_budget("web-budget", WEB, allowed)
