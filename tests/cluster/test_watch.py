"""What a watch writes to a real API server. Its hosts are made up."""

import json
import time
from datetime import datetime, timedelta, timezone

import gevent
import pytest

from gpunode.kube import lease
from gpunode.kube.api import Api
from gpunode.kube.drain import Cluster
from gpunode.kube.errors import UnavailableError
from gpunode.kube.own_node import OwnNode
from gpunode.watch import repair, restraint
from tests.support.history import failing, runs_of
from tests.support.hosts import Host
from tests.support.kube.cluster import DRAIN_RULES, cordon_state, undisturbed_pods
from tests.support.reports import report
from tests.support.watching import DRIFT, condition_of, drift, events_of, healthy, reasons_of, watch_on
from tests.support.working import on_containerd

pytestmark = [pytest.mark.lab, pytest.mark.conda]

LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
TAINT = {"key": "example.com/unverified", "effect": "NoSchedule"}
CHECK_RULES = [
    {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["get", "patch"]},
    {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
]


@pytest.fixture
def server(api_server, monkeypatch):
    monkeypatch.setenv("GPUNODE_ACTOR", restraint.ACTOR)
    monkeypatch.setattr(repair, "CHECKS_TO_SKIP", 0)
    api_server.request("DELETE", LEASES)
    return api_server


@pytest.fixture
def node(server, tmp_path):
    """Makes a healthy host with its Node."""

    def make(name):
        server.add_node(name, f"uuid-of-{name}")
        host = healthy(Host(tmp_path / name))
        host.state["system_uuid"] = f"uuid-of-{name}"
        return host

    return make


@pytest.fixture
def requests(monkeypatch):
    sent, send = [], Api._send

    def record(self, verb, resource, *rest, **options):
        sent.append((verb, resource))
        return send(self, verb, resource, *rest, **options)

    monkeypatch.setattr(Api, "_send", record)
    return sent


def test_the_condition_follows_the_host_and_leaves_the_rest_of_the_node(server, node):
    host, drains = node("gpu"), Cluster(str(server.kubeconfig), None)
    drains.drain("gpu", 5, print)
    watch = watch_on(host, server.limited_kubeconfig(CHECK_RULES))
    seen = []
    for change in (lambda _: None, drift, healthy):
        change(host)
        watch.turn()
        seen.append(condition_of(server, "gpu")["status"])
    assert seen == ["False", "True", "False"]
    assert [(reason, DRIFT in text) for reason, text in events_of(server, "gpu")] == [
        ("GPUFaultFound", True),
        ("GPUFaultGone", True),
    ]
    assert drains.nodes()[0].is_ready and cordon_state(server, "gpu") == (True, True)
    assert drains.uncordon("gpu") and condition_of(server, "gpu")


def test_an_unchanged_node_costs_only_its_heartbeat(server, node, requests, monkeypatch):
    watch = watch_on(node("gpu"), server.kubeconfig, repair=[DRIFT], taint=TAINT["key"])
    for _ in range(5):
        watch.turn()
    assert requests == [("get", "nodes/status"), ("patch", "nodes/status")]
    later = time.monotonic() + 361
    monkeypatch.setattr("time.monotonic", lambda: later)
    watch.turn()
    watch.turn()
    assert requests[2:] == [("patch", "nodes/status")]


def test_a_new_pod_keeps_the_time_and_repeats_no_event_but_tells_what_went_meanwhile(server, node):
    host = node("gpu")
    drift(host)
    watch_on(host, server.kubeconfig).turn()
    conditions = [
        {**one, "lastTransitionTime": "2020-01-01T00:00:00Z"}
        for one in server.node("gpu")["status"]["conditions"]
    ]
    server.request("PATCH", "/api/v1/nodes/gpu/status", {"status": {"conditions": conditions}})
    watch_on(host, server.kubeconfig).turn()
    assert condition_of(server, "gpu")["lastTransitionTime"] == "2020-01-01T00:00:00Z"
    watch_on(healthy(host), server.kubeconfig).turn()
    assert reasons_of(server, "gpu") == ["GPUFaultFound", "GPUFaultGone"]
    assert condition_of(server, "gpu")["lastTransitionTime"] > "2021"


@pytest.mark.extended
def test_bad_settings_and_another_run_make_it_unknown_and_end_no_finding(server, node):
    host = node("gpu")
    drift(host)
    watch = watch_on(host, server.kubeconfig)
    watch.turn()
    host.state["journal"] = {"at_work": True}
    watch.turn()
    assert condition_of(server, "gpu")["reason"] == "ChangeUnderWay"
    watch.host.data["count"] = "hunter2"
    watch.turn()
    condition = condition_of(server, "gpu")
    assert (condition["status"], condition["reason"]) == ("Unknown", "BadSettings")
    assert "hunter2" not in json.dumps(condition) and reasons_of(server, "gpu") == ["GPUFaultFound"]


@pytest.mark.extended
def test_a_fault_that_came_and_went_while_the_server_was_down_is_told_afterwards(server, node):
    host = node("gpu")
    watch = watch_on(host, server.kubeconfig)
    server.stop()
    for change in (drift, healthy):
        change(host)
        watch.turn()
    assert 'gpunode_watch_published{command="watch",host="gpu"} 0' in watch.metrics
    server.start()
    watch.turn()
    assert reasons_of(server, "gpu") == ["GPUFaultFound", "GPUFaultGone"]
    assert 'gpunode_watch_published{command="watch",host="gpu"} 1' in watch.metrics


def lose_the_answer():
    raise UnavailableError("the connection was lost")


@pytest.mark.extended
def test_an_event_whose_answer_is_lost_is_stored_once(server, node, around):
    host = node("gpu")
    drift(host)
    watch = watch_on(host, server.kubeconfig)
    around("events", after=lose_the_answer)
    watch.turn()
    watch.turn()
    assert reasons_of(server, "gpu") == ["GPUFaultFound"] and condition_of(server, "gpu")["status"] == "True"


@pytest.mark.extended
def test_events_that_are_refused_do_not_hide_the_condition(server, node):
    host = node("gpu")
    drift(host)
    watch = watch_on(host, server.limited_kubeconfig(CHECK_RULES[:1]))
    watch.turn()
    assert condition_of(server, "gpu")["status"] == "True" and "`create` on `events`" in watch.printer[-1]


@pytest.mark.extended
def test_events_that_cannot_be_stored_do_not_hide_the_condition(server, node, around):
    host = node("gpu")
    watch = watch_on(host, server.kubeconfig)
    watch.turn()
    drift(host)
    around("events", before=lose_the_answer)
    watch.turn()
    assert condition_of(server, "gpu")["status"] == "True" and not reasons_of(server, "gpu")


def test_the_taint_goes_only_once_verify_passes_and_takes_no_other_with_it(server, node, around, monkeypatch):
    def taint(*taints):
        server.request("PATCH", "/api/v1/nodes/gpu", {"spec": {"taints": list(taints)}})

    other = {"key": "other", "effect": "NoExecute"}
    watch = watch_on(node("gpu"), server.kubeconfig, taint=TAINT["key"])
    taint(TAINT)
    watch.turn()  # A made-up host starts no container.
    assert server.node("gpu")["spec"]["taints"] == [TAINT]
    assert condition_of(server, "gpu")["status"] == "Unknown"
    monkeypatch.setattr("gpunode.fleet.session.Session.verify", lambda session: report("gpu"))
    around("nodes", before=lambda: taint(TAINT, other))
    watch.turn()
    assert server.node("gpu")["spec"]["taints"] == [other] and reasons_of(server, "gpu") == ["GPUTaintLifted"]
    assert "check: healthy" in watch.printer  # As a diagnosis, it would say that no container was started.


@pytest.fixture
def pair(server, node):
    """Two faulty hosts, and a watch that repairs each."""
    hosts = [node("a"), node("b")]
    for host in hosts:
        drift(host)
    return hosts, [watch_on(host, server.kubeconfig, host.root.name, [DRIFT]) for host in hosts]


def during_the_change(host, monkeypatch, action):
    def request(asked):
        if asked.get("plan"):
            action()
        return Host.request(host, asked)

    monkeypatch.setattr(host, "request", request)


def test_one_node_waits_while_another_repairs_and_renews(server, pair, monkeypatch, requests):
    (a, b), (first, second) = pair
    monkeypatch.setattr(repair, "RENEW_SECONDS", 0.01)
    seen = []

    def meanwhile():
        gevent.sleep(0.05)
        spec = server.request("GET", f"{LEASES}/gpunode-repair")["spec"]
        seen.extend([spec["renewTime"] > spec["acquireTime"], second.turn(), second.repairer.state])

    during_the_change(a, monkeypatch, meanwhile)
    assert first.turn() and seen == [True, False, "waiting"] and not runs_of(b)
    assert second.turn()
    second.turn()
    assert reasons_of(server, "b") == ["GPUFaultFound", "GPURepairStarted", "GPURepairDone", "GPUFaultGone"]
    assert ("list", "nodes") not in requests


def test_of_two_that_reach_for_the_lease_at_once_one_gets_it(server, around):
    first, second = (lease.Lease(OwnNode(n, str(server.kubeconfig), None).api, "x", n) for n in "ab")
    won = []
    around("leases", before=lambda: won.append(second.take()))
    assert first.take() == lease.BUSY and won == [None]
    first.release()
    assert first.obstacle() == lease.BUSY


def test_a_failure_stops_the_others_until_the_lease_is_deleted(server, pair):
    (_, b), (first, second) = pair
    with failing():
        first.turn()
    assert not any(watch.turn() for watch in (first, second, second)) and not runs_of(b)
    assert reasons_of(server, "a")[-1] == "GPURepairFailed"
    assert reasons_of(server, "b") == ["GPUFaultFound", "GPURepairStopped"]
    message = condition_of(server, "b")["message"]
    assert "`kubectl -n default delete lease gpunode-repair`" in message and "of Node a failed" in message
    server.request("DELETE", f"{LEASES}/gpunode-repair")
    assert second.turn()


def test_a_holder_that_died_stops_all_even_its_own_successor(server, pair):
    _, watches = pair
    assert lease.Lease(OwnNode("a", str(server.kubeconfig), None).api, "gpunode-repair", "a").take() is None
    long_ago = datetime.now(timezone.utc) - timedelta(days=1)
    server.request("PATCH", f"{LEASES}/gpunode-repair", {"spec": {"renewTime": f"{long_ago:%FT%T.%fZ}"}})
    for watch in watches:
        assert not watch.turn()
        assert "Node a fell silent during a repair" in condition_of(server, watch.host.name)["message"]


@pytest.mark.extended
def test_a_lease_whose_answer_was_lost_is_given_back(server, pair, around):
    _, (first, second) = pair
    around("leases", after=lose_the_answer)
    assert not first.turn() and not second.turn()
    assert first.turn() and second.turn()


@pytest.mark.extended
def test_a_control_plane_node_waits_for_a_peer_that_is_down(server, pair):
    (a, _), (first, _) = pair
    server.add_node("peer", "uuid-of-peer", control_plane=True, ready=False)
    labels = {"node-role.kubernetes.io/control-plane": ""}
    server.request("PATCH", "/api/v1/nodes/a", {"metadata": {"labels": labels}})
    assert not first.turn() and not runs_of(a)
    assert "its peer peer is not Ready" in condition_of(server, "a")["message"]
    assert not server.request("GET", f"{LEASES}/gpunode-repair")["spec"].get("holderIdentity")


@pytest.mark.extended
def test_a_repair_that_disrupts_drains_with_the_charts_rights_but_not_under_its_own_pod(server, node):
    host = on_containerd(node("gpu").pod("train"), {})
    host.unit_state["kill_mode"] = "mixed"
    server.add_pod("train", "gpu")
    rules = [
        *CHECK_RULES,
        *DRAIN_RULES,
        {
            "apiGroups": ["coordination.k8s.io"],
            "resources": ["leases"],
            "resourceNames": ["gpunode-repair"],
            "verbs": ["get", "create", "patch"],
        },
    ]
    watch = watch_on(
        host, server.limited_kubeconfig(rules), repair=["runtime-not-registered"], allow="disrupt"
    )
    watch.repairer.is_in_a_pod = True
    assert not watch.turn() and "could end the watch" in condition_of(server, "gpu")["message"]
    assert undisturbed_pods(server, "gpu") == ["train"]
    watch.repairer.is_in_a_pod = False
    assert watch.turn() and runs_of(host)
    assert undisturbed_pods(server, "gpu") == [] and cordon_state(server, "gpu") == (False, False)
