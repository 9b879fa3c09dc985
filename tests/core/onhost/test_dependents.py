"""Services that require a restarted engine, under a made-up systemd and the real transaction."""

import pytest

from gpunode.onhost.change import transaction
from gpunode.onhost.engines import apis, cri, log_tail, services
from gpunode.onhost.failure import ROLLED_BACK, Failure
from gpunode.onhost.system import units
from gpunode.onhost.system.commands import Outcome
from gpunode.onhost.system.tree import Tree
from gpunode.plan import request
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME
from tests.support.software.docker import docker

CONTAINERD, DOCKER, KUBELET = "containerd.service", "docker.service", "kubelet.service"


class Systemd:
    """Docker and the kubelet require containerd."""

    def __init__(self, host):
        self.host = host
        self.refuses = None  # A text that containerd does not start on.
        self.states = dict.fromkeys((CONTAINERD, DOCKER, KUBELET), "active")
        self.starts = dict.fromkeys(self.states, 0)

    def show(self, names):
        shown = {
            name: {
                "ActiveState": self.states[name],
                "SubState": "",
                "InvocationID": str(self.starts[name]),
                "RequiredBy": f"{DOCKER} {KUBELET}" if name == CONTAINERD else "",
            }
            for name in names
        }
        self.states.update({name: "active" for name in names if self.states[name] == "activating"})
        return shown

    def _start(self, name, state):
        self.starts[name] += 1
        self.states[name] = state

    def run(self, argv, **_):
        names = argv[argv.index("--") + 1 :] if argv[1] in ("start", "restart") else []
        for name in names:
            self._start(name, "active")
        if names == [CONTAINERD]:
            fails = self.refuses and self.refuses in self.host.read(CONTAINERD_CONFIG)
            self.states[CONTAINERD] = "failed" if fails else "active"
            for name in (name for name in (DOCKER, KUBELET) if self.states[name] == "active"):
                self._start(name, "inactive" if fails else "activating")
        return Outcome(0, "", "")

    def apply(self, runtimes):
        plan = request.for_change(self.host.plan(runtimes=runtimes))["plan"]
        plan.update(host_gpus=[], guards=[], given_up=[], checks=[], defaults=[])
        for change in (*plan["files"], *plan["restarts"]):
            change["validator"] = []
        tree = Tree(str(self.host.root))
        tree.live = True
        transaction.apply(tree, plan, "")


@pytest.fixture
def systemd(host, monkeypatch):
    made_up = Systemd(docker(host.containerd()))
    answer = {"default": "runc", "handlers": {"nvidia": {"binary": RUNTIME}}}
    monkeypatch.setattr(units, "show", made_up.show)
    monkeypatch.setattr(services, "run", made_up.run)
    monkeypatch.setattr(services, "STEADY_SECONDS", 0)
    monkeypatch.setattr(services, "POLL_SECONDS", 0)
    monkeypatch.setattr(apis, "ask", lambda address: answer)
    monkeypatch.setattr(cri, "load_error", lambda socket: "")
    monkeypatch.setattr(log_tail, "of_service", lambda *_: [])
    monkeypatch.setattr(transaction.directories, "clear_abandoned", lambda: None)
    return made_up


@pytest.mark.parametrize("docker_was", ["active", "inactive"])
def test_a_rollback_starts_what_the_failed_restart_took_down_and_nothing_else(systemd, docker_was):
    systemd.refuses = RUNTIME
    systemd.states[DOCKER] = docker_was
    before = dict(systemd.states)
    with pytest.raises(Failure) as failure:
        systemd.apply("containerd")
    assert (failure.value.outcome, systemd.states) == (ROLLED_BACK, before)


def test_a_failed_rollback_names_what_has_stopped(systemd):
    systemd.refuses = "version"
    with pytest.raises(Failure, match=f"{KUBELET} requires containerd.service and has stopped"):
        systemd.apply("containerd")


def test_the_run_after_a_failed_rollback_starts_what_has_stopped(systemd):
    systemd.refuses = "version"
    with pytest.raises(Failure, match="the next run will start it"):
        systemd.apply("containerd")
    systemd.refuses = None
    systemd.apply("containerd")
    assert set(systemd.states.values()) == {"active"}


def test_an_engine_that_systemd_restarts_with_another_is_not_restarted_again(systemd):
    systemd.apply("containerd,docker")
    assert systemd.starts == {CONTAINERD: 1, DOCKER: 1, KUBELET: 1}
