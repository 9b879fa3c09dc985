import pytest

from gpunode.errors import RefusalError
from gpunode.formats import json
from gpunode.onhost.change import transaction
from gpunode.onhost.containers import kind_nodes
from gpunode.onhost.kind import namespaces, relay
from gpunode.plan.request import for_change
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG
from tests.support.software.docker import DAEMON_JSON, WITH_NVIDIA, docker

NOT_READY = "kind-host-not-ready"
AS_DEFAULT = WITH_NVIDIA.replace("{", '{"default-runtime": "nvidia", ', 1)
WORKER = {"id": "1d", "name": "worker", "runtime": "nvidia", "asks_for_gpus": True, "has_driver": True}


def with_worker(host, config=AS_DEFAULT, default="nvidia", **worker):
    docker(host, config, default=default, nvidia=RUNTIME)
    host.write(TOOLKIT_CONFIG, "accept-nvidia-visible-devices-as-volume-mounts = true\n")
    host.state["guests"] = [{**WORKER, **worker}]
    return host


def test_a_default_that_docker_has_not_loaded_gives_new_nodes_no_gpu(host):
    assert "still runc" in with_worker(host, default="runc").finding(NOT_READY).evidence
    assert list(host.plan().restarts) == ["docker.service"]


def test_a_ready_host_is_left_alone(host):
    assert with_worker(host).rules() == host.rules(default_runtime=False) == set()
    assert host.rules(default_runtime=False, runtimes="docker") == {"default-runtime-unwanted"}


def test_pods_that_are_to_default_to_runc_still_need_nodes_made_under_nvidia(host):
    plan = with_worker(host, WITH_NVIDIA, "runc").plan(default_runtime=False)
    assert json.parse(plan.files[DAEMON_JSON].after)["default-runtime"] == "nvidia"


def test_a_docker_that_runs_on_nvidia_for_its_nodes_is_not_restarted_onto_runc(host):
    plan = with_worker(host, WITH_NVIDIA).plan(default_runtime=False, allow="disrupt")
    assert ([finding.rule for finding in plan.findings], plan.restarts) == ([NOT_READY], {})


def test_revert_refuses_to_pass_over_a_node_that_cannot_be_read(host):
    with pytest.raises(RefusalError, match="kind node worker cannot be read: it cannot be entered"):
        with_worker(host, error="it cannot be entered").session().plan_revert()
    assert host.session(runtimes="docker").plan_revert().is_empty


@pytest.mark.parametrize(("revert", "is_entered"), [(None, False), ("last", True)])
def test_only_a_revert_enters_a_node_whose_driver_has_failed(monkeypatch, revert, is_entered):
    monkeypatch.setattr(kind_nodes, "find", lambda sockets: [{**WORKER, "pid": 9}])
    monkeypatch.setattr(namespaces, "call_inside", lambda pid, work, with_python: work())
    broken = {"sockets": {}, "driver": {"nvml": {"error": {}}}}
    request = {"guests": {}, "reads": [], "revert": revert}
    (node,) = relay.visit(broken, request, lambda inner: {"snapshot": inner})
    assert ("snapshot" in node) == is_entered


def test_an_interrupted_run_is_reverted_with_the_nodes_of_the_apply_that_finished_it(tree, monkeypatch):
    tree.program(RUNTIME).write(CONTAINERD_CONFIG, "version = 2\n")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(transaction._Transaction, "_finish", lambda *_: exit())
        tree.apply()
    change = for_change(tree.plan())
    assert tree.request({"reads": [], **change})["applied"]
    assert [run.batch for run in tree.session().plan_revert().changes.runs.reverts] == [
        change["plan"]["batch"]
    ]
