"""Drains and the rights that they need, checked by what the real API server holds afterwards."""

import json
import subprocess
import sys
import time
from datetime import datetime, timezone

import pytest

from gpunode.kube import api, cordon, eviction
from gpunode.kube.drain import Cluster
from gpunode.kube.errors import RefusedError, UnavailableError
from gpunode.kube.nodes import ClusterError, ClusterNode, DrainError
from tests.support.kube.cluster import DRAIN_RULES, cordon_state, undisturbed_pods
from tests.support.kube.drains import (
    OPEN,
    OURS,
    PODS,
    WEB,
    add_guarded_pod,
    failed_drain,
    on,
    quiet,
    raiser,
)

pytestmark = pytest.mark.conda


def test_nodes_are_listed_afresh_across_pages(api_server, cluster, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    assert len(cluster.nodes()) == 1
    api_server.add_node("a", "A", control_plane=True, ready=False, boot_id="boot")
    api_server.set_cordon("a", True)
    for role in ("etcd", "master", "worker"):
        labels = {f"node-role.kubernetes.io/{role}": "true"}
        api_server.request("POST", "/api/v1/nodes", {"metadata": {"name": role, "labels": labels}})
    nodes = cluster.nodes()
    assert nodes[0] == ClusterNode("a", "A", "boot", ("a",), True, False, True, False)
    assert nodes[2] == ClusterNode("gpu", "uuid-of-gpu", "", ("gpu",), False, True, False, False)
    assert [node.name for node in nodes if node.is_control_plane] == ["a", "etcd", "master"]
    assert len(nodes) == 5


def test_a_drain_takes_only_what_must_go(api_server, cluster):
    api_server.add_node("other", "other")
    api_server.add_pod("elsewhere", "other")
    api_server.add_pod("daemon", "gpu", owner="DaemonSet")
    api_server.add_pod("static", "gpu", owner="Node")
    api_server.add_pod("done", "gpu", owner=None, phase="Succeeded")
    api_server.add_pod("failed", "gpu", owner="Job", phase="Failed")
    api_server.add_pod("pending", "gpu", phase="Pending")
    api_server.add_pod("scratch", "gpu", spec={"volumes": [{"name": "tmp", "emptyDir": {}}]})
    api_server.add_pod("dns", "gpu", namespace="kube-system")
    assert cluster.blockers("gpu") == []

    assert cluster.drain("gpu", 20, quiet) == ["default/pending", "default/scratch", "kube-system/dns"]
    assert undisturbed_pods(api_server, "gpu") == ["daemon", "done", "failed", "static"]
    assert len(api_server.pods("gpu")) == 4
    assert undisturbed_pods(api_server, "other") == ["elsewhere"]
    assert (cordon_state(api_server, "gpu"), cordon_state(api_server, "other")) == (OURS, OPEN)
    mark = api_server.node("gpu")["metadata"]["annotations"]["gpunode/cordoned"]
    left = datetime.fromisoformat(json.loads(mark)["until"]) - datetime.now(timezone.utc)
    assert 140 < left.total_seconds() <= 200

    assert cluster.nodes()[0].has_our_cordon
    assert cluster.uncordon("gpu") is True
    assert cordon_state(api_server, "gpu") == OPEN
    assert cluster.uncordon("gpu") is False


def test_a_pod_without_a_controller_stops_a_drain_before_any_write(api_server, cluster):
    api_server.add_pod("notebook", "gpu", owner=None)
    api_server.add_pod("web", "gpu")
    before = api_server.node("gpu"), api_server.pods("gpu")
    (blocker,) = cluster.blockers("gpu")
    assert "default/notebook" in blocker
    error = failed_drain(cluster)
    assert blocker in str(error) and error.evicted == []
    assert (api_server.node("gpu"), api_server.pods("gpu")) == before


def test_an_unknown_node(cluster):
    with pytest.raises(ClusterError, match='"absent" not found'):
        cluster.blockers("absent")
    with pytest.raises(DrainError, match='"absent" not found'):
        cluster.drain("absent", 5, quiet)
    assert cluster.uncordon("absent") is False


def test_a_budget_that_never_allows_it_changes_nothing(api_server, cluster):
    api_server.add_pod("free", "gpu")
    add_guarded_pod(api_server)
    before, lines = api_server.pods("gpu"), []
    error = failed_drain(cluster, 1, lines.append)
    assert "timed out waiting for default/web: The disruption budget web-budget" in str(error)
    assert error.evicted == []
    assert api_server.pods("gpu") == before
    assert cordon_state(api_server, "gpu") == OPEN
    assert len(lines) == 2 and "web-budget" in lines[1]


def test_a_budget_is_waited_for_and_spent_once(api_server, cluster):
    add_guarded_pod(api_server)
    log = on("web-budget", lambda: api_server.allow_disruptions("web-budget", 2))
    assert cluster.drain("gpu", 20, log) == ["default/web"]
    assert api_server.pods("gpu") == []
    (budget,) = api_server.request("GET", "/apis/policy/v1/poddisruptionbudgets")["items"]
    assert budget["status"]["disruptionsAllowed"] == 1


def test_pods_that_share_a_budget_go_one_at_a_time(api_server, cluster):
    add_guarded_pod(api_server, allowed=1)
    api_server.add_pod("web-2", "gpu", labels=WEB)
    error = failed_drain(cluster, 1.5)
    assert error.evicted == ["default/web"]
    assert "were already evicted: default/web." in str(error) and "web-2: The disruption budget" in str(error)
    assert undisturbed_pods(api_server, "gpu") == ["web-2"]
    assert cordon_state(api_server, "gpu") == OPEN


def test_a_retry_after_does_not_outlast_the_deadline(api_server, cluster):
    add_guarded_pod(api_server, allowed=1)
    budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web-budget"
    api_server.request("PATCH", budget, {"spec": {"minAvailable": 2}})  # Its status is now out of date.
    started = time.monotonic()
    assert "still being processed" in str(failed_drain(cluster, 0.3))
    assert time.monotonic() - started < 8
    assert undisturbed_pods(api_server, "gpu") == ["web"]


def test_a_pod_under_two_budgets_is_explained(api_server, cluster):
    api_server.add_pod("free", "gpu")
    add_guarded_pod(api_server, allowed=1)
    api_server.add_budget("second", WEB, 1)
    assert "more than one PodDisruptionBudget selects the pod default/web" in str(failed_drain(cluster))
    assert undisturbed_pods(api_server, "gpu") == ["free", "web"]
    assert cordon_state(api_server, "gpu") == OPEN


def test_no_eviction_starts_after_the_deadline(api_server, cluster):
    api_server.add_pod("web", "gpu")
    assert "timed out" in str(failed_drain(cluster, 0))
    assert undisturbed_pods(api_server, "gpu") == ["web"]


def test_an_evicted_pod_is_waited_for_even_once_it_has_finished(api_server, cluster):
    api_server.finishes_deletions = False
    api_server.add_pod("slow", "gpu")
    finished = {"status": {"phase": "Failed"}}
    log = on("evicted", lambda: api_server.request("PATCH", f"{PODS}/slow/status", finished))
    error = failed_drain(cluster, 1, log)
    assert "default/slow: still terminating" in str(error) and error.evicted == ["default/slow"]
    assert cordon_state(api_server, "gpu") == OPEN


def test_a_pod_that_is_already_stuck_spares_the_others(api_server, cluster):
    api_server.finishes_deletions = False
    api_server.add_pod("stuck", "gpu", owner=None)
    api_server.add_pod("web", "gpu")
    api_server.request("DELETE", f"{PODS}/stuck", {"gracePeriodSeconds": 1})
    time.sleep(1.1)
    assert "default/stuck: still terminating" in str(failed_drain(cluster, 0.3))
    assert undisturbed_pods(api_server, "gpu") == ["web"]


def test_a_late_arrival_goes_too(api_server, cluster, around):
    api_server.add_pod("web", "gpu")
    around("pods/eviction", after=lambda: api_server.add_pod("late", "gpu", owner_name="web"))
    assert cluster.drain("gpu", 20, quiet) == ["default/web", "default/late"]
    assert api_server.pods("gpu") == []


def test_a_late_arrival_without_a_controller_is_spared(api_server, cluster, around):
    api_server.add_pod("web", "gpu")
    around("pods/eviction", after=lambda: api_server.add_pod("late", "gpu", owner=None))
    error = failed_drain(cluster)
    assert "default/late has no controller" in str(error) and error.evicted == ["default/web"]
    assert undisturbed_pods(api_server, "gpu") == ["late"]
    assert cordon_state(api_server, "gpu") == OPEN


def test_a_replacement_that_tolerates_the_cordon_is_not_chased(api_server, cluster, around):
    def add(name):
        api_server.add_pod(name, "gpu", owner_name="operator", spec={"tolerations": [{"operator": "Exists"}]})

    add("first")
    around("pods/eviction", after=lambda: add("second"))
    lines = []
    assert cluster.drain("gpu", 20, lines.append) == ["default/first"]
    assert undisturbed_pods(api_server, "gpu") == ["second"]
    assert any("not evicting default/second" in line for line in lines)


def test_a_namesake_on_another_node_is_not_evicted(api_server, cluster, around):
    pod = api_server.add_pod("db-0", "gpu", owner="StatefulSet")
    around("pods/eviction", before=lambda: (api_server.remove_pod(pod), api_server.add_pod("db-0", "other")))
    assert cluster.drain("gpu", 20, quiet) == []
    assert undisturbed_pods(api_server, "other") == ["db-0"]


def test_a_namespace_that_is_being_deleted_is_waited_for(api_server, cluster):
    api_server.request("POST", "/api/v1/namespaces", {"metadata": {"name": "doomed"}})
    pod = api_server.add_pod("web", "gpu", namespace="doomed")
    api_server.request("DELETE", "/api/v1/namespaces/doomed")
    time.sleep(0.5)  # Admission reads namespaces from a cache.
    assert cluster.drain("gpu", 20, on("being terminated", lambda: api_server.remove_pod(pod))) == []
    assert api_server.pods("gpu") == []


def test_an_eviction_whose_answer_is_lost_is_counted(api_server, cluster, around):
    api_server.add_pod("web", "gpu")
    around("pods/eviction", after=raiser(UnavailableError("lost")))
    assert cluster.drain("gpu", 20, quiet) == ["default/web"]
    assert api_server.pods("gpu") == []


def whole_cycle(cluster):
    cluster.nodes()
    return cluster.drain("gpu", 20, quiet), cluster.uncordon("gpu")


def test_the_least_rules_are_enough(api_server, cluster):
    add_guarded_pod(api_server, allowed=1)
    limited = Cluster(str(api_server.limited_kubeconfig(DRAIN_RULES)), None)
    assert whole_cycle(limited) == (["default/web"], True)
    assert (api_server.pods("gpu"), cordon_state(api_server, "gpu")) == ([], OPEN)


GRANTS = [(verb, rule["resources"][0]) for rule in DRAIN_RULES for verb in rule["verbs"]]


@pytest.mark.parametrize("missing", GRANTS, ids=" ".join)
def test_each_rule_is_needed_and_its_lack_disturbs_nothing(api_server, cluster, missing):
    api_server.add_pod("web", "gpu")
    kept = [grant for grant in GRANTS if grant != missing]
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": [verb]} for verb, resource in kept]
    with pytest.raises(ClusterError, match="needs the RBAC verb `{}` on `{}`".format(*missing)) as caught:
        whole_cycle(Cluster(str(api_server.limited_kubeconfig(rules)), None))
    assert "still cordoned" not in str(caught.value)
    assert undisturbed_pods(api_server, "gpu") == ["web"]
    assert cordon_state(api_server, "gpu") == OPEN


def test_an_uncordon_without_the_right_gives_up_early(api_server, cluster, monkeypatch):
    monkeypatch.setattr(cordon, "STARTUP_SECONDS", 0.2)
    cluster.drain("gpu", 20, quiet)
    reader = api_server.limited_kubeconfig([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}])
    started = time.monotonic()
    with pytest.raises(ClusterError, match="`patch` on `nodes`"):
        Cluster(str(reader), None).uncordon("gpu", 30)
    assert time.monotonic() - started < 20
    assert cordon_state(api_server, "gpu") == OURS


GREENLETS = """
from gevent import monkey
monkey.patch_all()
import sys, gevent, gevent.event
from gpunode.kube.drain import Cluster

cluster = Cluster(sys.argv[1], None)
assert "urllib3" not in sys.modules
waiting = gevent.event.Event()
blocked = gevent.spawn(cluster.drain, "gpu", 60, lambda line: "waiting" in line and waiting.set())
others = [gevent.spawn(cluster.drain, name, 60, lambda line: None) for name in sys.argv[2:]]
print(*(pod for other in others for pod in other.get()))
assert waiting.wait(30) and not blocked.dead
blocked.kill()
"""


def test_greenlets_share_a_cluster_and_a_killed_one_uncordons(api_server, cluster):
    add_guarded_pod(api_server)
    names = [f"n{number}" for number in range(20)]
    for name in names:
        api_server.add_node(name, name)
        api_server.add_pod(name, name)
    command = [sys.executable, "-c", GREENLETS, api_server.kubeconfig, *names]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stderr, done.stdout.split()) == ("", [f"default/{name}" for name in names])
    assert {cordon_state(api_server, name) for name in names} == {OURS}
    assert cordon_state(api_server, "gpu") == OPEN


LAUNCHER = {"kubevirt.io": "virt-launcher"}
EVACUATING = 'Eviction triggered evacuation of VMI "default/vm"'
STUCK = "VMI vm is configured with an eviction strategy but is not live-migratable"


@pytest.fixture
def kubevirt(api_server, cluster, monkeypatch):
    """Adds a machine and a pod, and plays KubeVirt's webhook. Returns who was sent a real eviction."""

    def play(denials):
        api_server.add_pod("app", "gpu")
        api_server.add_pod("vm", "gpu", "VirtualMachineInstance", LAUNCHER)
        api_server.add_budget("kubevirt-disruption-budget-x", LAUNCHER, 0)
        evict, asked = eviction.evict, []

        def admit(api, pod, dry_run):
            asked.extend([] if dry_run else [pod.name])
            if pod.name in denials:
                raise RefusedError(f"the webhook denied the request: {denials[pod.name]}", 429, {})
            evict(api, pod, dry_run)

        monkeypatch.setattr(eviction, "evict", admit)
        return asked

    return play


def end(server, *names):
    for name in names:
        server.request("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})


@pytest.mark.parametrize("denials", [{}, {"vm": EVACUATING}], ids=["by a budget", "by the webhook"])
def test_a_machine_migrates_before_any_pod_is_evicted(api_server, cluster, kubevirt, denials):
    asked = kubevirt(denials)
    log = on("KubeVirt was asked to migrate", lambda: end(api_server, "vm"))
    assert (cluster.drain("gpu", 10, log), asked) == (["default/app"], ["vm", "app"])


def test_a_hot_plugged_disk_leaves_with_its_machine(api_server, cluster, kubevirt):
    kubevirt({"vm": EVACUATING, "disk": "cannot evict hotplug pod"})
    uid = api_server.request("GET", f"{PODS}/vm")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "vm", "uid": uid, "controller": True}
    api_server.add_pod("disk", "gpu")
    api_server.request("PATCH", f"{PODS}/disk", {"metadata": {"ownerReferences": [owner]}})
    log = on("KubeVirt was asked to migrate", lambda: end(api_server, "vm", "disk"))
    assert cluster.drain("gpu", 10, log) == ["default/app"]


def test_a_migration_that_never_ends_costs_no_other_pod(api_server, cluster, kubevirt):
    asked = kubevirt({})
    assert "default/vm: KubeVirt was asked to migrate it" in str(failed_drain(cluster, 0.3))
    assert (set(asked), undisturbed_pods(api_server, "gpu")) == ({"vm"}, ["app", "vm"])


@pytest.mark.parametrize("denial", [STUCK, EVACUATING])
def test_nothing_is_moved_while_something_else_holds_the_drain_up(api_server, cluster, kubevirt, denial):
    asked = kubevirt({"vm": denial})
    if denial == EVACUATING:
        add_guarded_pod(api_server)
    assert "No pod was evicted" in str(failed_drain(cluster, 0.3, quiet)) and asked == []
