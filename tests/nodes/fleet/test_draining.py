"""A lab node whose restart stops its containers, as a Node of a real API server."""

import signal
import subprocess

import pytest

from tests.support.kube.cluster import DRAIN_RULES, cordon_state, undisturbed_pods
from tests.support.nodes import BIN, blocked_reason, data_flags, eventually, rules
from tests.support.project import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.conda]

NODE = "not-its-host-name"
OURS, FREE = (True, True), (False, False)


@pytest.fixture
def bench(boot, api_server):
    bench = boot("k3s")
    bench.write("/etc/systemd/system/k3s.service.d/kill.conf", "[Service]\nKillMode=control-group\n")
    bench.sh("cd /usr/bin; mv nvidia-container-runtime away; systemctl daemon-reload; systemctl restart k3s")
    bench.sh("cd /usr/bin; mv away nvidia-container-runtime")
    api_server.add_node(NODE, bench.node.system_uuid.upper())
    api_server.add_node(bench.node.name, "another-machine")
    api_server.add_pod("web", NODE, labels={"app": "web"})
    api_server.add_pod("logs", NODE, owner="DaemonSet")
    return bench


@pytest.fixture
def settings(api_server):
    return {"allow": "disrupt", "kubeconfig": str(api_server.limited_kubeconfig(DRAIN_RULES))}


def running_tasks(bench):
    rows = [line.split() for line in bench.sh("k3s ctr tasks list").splitlines()]
    return [int(pid) for _, pid, status in rows if status == "RUNNING"]


def test_the_node_is_empty_and_cordoned_while_it_restarts(bench, api_server, settings, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", settings["kubeconfig"])
    pod = bench.node.start_pod("sleep", "600")
    reason = blocked_reason(bench.gpunode("plan", allow="disrupt")[1])
    assert "--data gpu_kubeconfig=FILE" in reason and "default/pod-" in reason
    assert f"cordon and drain its Kubernetes Node {NODE}" in bench.deploy("--dry", **settings).stderr
    assert cordon_state(api_server, NODE) == FREE and pod in running_tasks(bench)

    pids = bench.engine_pids()
    command = [BIN / "pyinfra", bench.node.inventory, "deploys/gpu_node.py", "-y", *data_flags(settings)]
    with subprocess.Popen(command, cwd=PROJECT, stderr=subprocess.DEVNULL) as controller:
        assert eventually(lambda: bench.sh("systemctl show -p MainPID --value k3s") not in pids)
        assert (cordon_state(api_server, NODE), undisturbed_pods(api_server, NODE)) == (OURS, ["logs"])
    assert controller.returncode == 0
    assert cordon_state(api_server, NODE) == cordon_state(api_server, bench.node.name) == FREE
    # The pod's process may live on: systemd also kills the `runc delete` that containerd starts for a dead
    # shim, and containerd then forgets the container. So the engine is asked, and not the process table.
    assert bench.lists_gpus() and pod not in running_tasks(bench)


@pytest.mark.extended
def test_a_drain_that_times_out_or_is_interrupted_changes_nothing(bench, api_server, settings):
    api_server.add_budget("keep-web", {"app": "web"}, allowed=0)
    bench.sh("mkdir -m 700 /var/lib/gpunode")  # A drain holds the host's lock, which is on this directory.
    before = bench.state()
    status, report = bench.gpunode("apply", "-y", drain_timeout=2, **settings)
    assert (status, report["outcome"]) == (1, "refused") and "keep-web" in report["message"]
    assert cordon_state(api_server, NODE) == FREE

    for tool in (
        ["gpunode", "apply", bench.node.inventory],
        ["pyinfra", bench.node.inventory, "deploys/gpu_node.py"],
    ):
        command = [BIN / tool[0], *tool[1:], "-y", *data_flags(settings)]
        with subprocess.Popen(
            command, cwd=PROJECT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as run:
            assert any("keep-web" in line for line in run.stderr)
            run.send_signal(signal.SIGINT)
            run.communicate(timeout=60)
        assert cordon_state(api_server, NODE) == FREE, tool[0]
    assert (bench.state(), undisturbed_pods(api_server, NODE)) == (before, ["logs", "web"])


def test_the_next_run_lifts_the_cordon_of_a_controller_that_died(bench, api_server, settings):
    command = [BIN / "gpunode", "apply", bench.node.inventory, "-y", *data_flags(settings)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as controller:
        assert eventually(
            lambda: bench.node.exec("test", "-e", "/var/lib/gpunode/journal.json").returncode == 0
        )
        controller.kill()
    assert eventually(lambda: '"open": false' in bench.sh("cat /var/lib/gpunode/journal.json"))
    assert cordon_state(api_server, NODE) == OURS
    assert rules(bench.gpunode("plan", **settings)[1], "warning") == ["cordon-left-behind"]
    assert "fixed: cordon-left-behind" in bench.repair(**settings)
    assert cordon_state(api_server, NODE) == FREE


@pytest.mark.extended
def test_what_stands_in_the_way_shows_in_the_plan_and_anothers_cordon_stays(bench, api_server, settings):
    api_server.stop()
    status, report = bench.gpunode("plan", **settings)
    assert status == 2 and "cluster-not-checked" in rules(report, "warning")
    assert "cannot be drained" in blocked_reason(report)
    api_server.start()

    bare = api_server.add_pod("bare", NODE, owner=None)
    assert eventually(lambda: "default/bare" in blocked_reason(bench.gpunode("plan", **settings)[1]))
    api_server.remove_pod(bare)

    api_server.set_cordon(NODE, True)
    bench.repair(**settings)
    assert (cordon_state(api_server, NODE), undisturbed_pods(api_server, NODE)) == ((True, False), ["logs"])


def test_a_server_waits_for_a_peer_that_the_cluster_calls_not_ready(boot, api_server):
    bench = boot("k3s")
    api_server.add_node(NODE, bench.node.system_uuid, control_plane=True)
    api_server.add_node("peer", "another-machine", control_plane=True, ready=False)
    status, report = bench.gpunode("apply", "-y", kubeconfig=str(api_server.kubeconfig))
    assert (status, report["status"]) == (1, "not-attempted")
    assert "its peer peer is not Ready" in report["message"]


@pytest.mark.extended
def test_a_drain_keeps_its_cordon_from_another_run_and_asks_the_peers_again(bench, api_server, settings):
    api_server.request(
        "PATCH", f"/api/v1/nodes/{NODE}", {"metadata": {"labels": {"node-role.kubernetes.io/etcd": ""}}}
    )
    api_server.add_node("peer", "a-third-machine", control_plane=True)
    api_server.add_budget("keep-web", {"app": "web"}, allowed=0)
    pids = bench.engine_pids()
    command = [BIN / "gpunode", "apply", bench.node.inventory, "-y", *data_flags(settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as first:
        assert any("keep-web" in line for line in first.stderr)
        second = bench.gpunode("apply", "-y", kubeconfig=settings["kubeconfig"], only="cordon-left-behind")[1]
        assert "still needs the cordon" in blocked_reason(second) and cordon_state(api_server, NODE) == OURS
        api_server.request("DELETE", "/api/v1/nodes/peer")
        api_server.add_node("peer", "a-third-machine", control_plane=True, ready=False)
        api_server.allow_disruptions("keep-web", 1)
        said = first.communicate(timeout=60)[0]
    assert "its peer peer is not Ready" in said and "were already evicted: default/web." in said
    assert (first.returncode, bench.engine_pids(), cordon_state(api_server, NODE)) == (1, pids, FREE)
