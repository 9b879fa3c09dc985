"""Pods that a drain leaves on their Node, and that a daemon-reload cuts off from the GPUs."""

import pytest

from gpunode.fleet.session import plan_from
from gpunode.kube.pods import MIRROR_ANNOTATION, parse_pod
from gpunode.model.snapshot.workloads import Membership
from gpunode.onhost.change import pod_restarts
from gpunode.onhost.failure import UNFINISHED, Failure
from tests.support.containers import container, with_handler

LOST = "gpu-lost-on-cgroup-update"
PLUGIN = "kube-system/nvidia-device-plugin-x7/ctr"
EXPORTER = "gpu-operator/nvidia-dcgm-exporter-b2/ctr"
REFUSED = ["/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm"]


def plan_with(host, residents, **settings):
    node = host.plan(**settings).host
    cluster = Membership(node="gpu", resident_pods=residents)
    return plan_from(node.snapshot.model_copy(update={"cluster": cluster}), node.settings)


@pytest.mark.parametrize("name", [PLUGIN, EXPORTER])
def test_one_of_nvidias_daemonsets_that_is_cut_off_is_an_error_until_it_is_restarted(host, name):
    container(with_handler(host), name=name, grant="", handler="", denied=REFUSED)
    finding = host.finding(LOST)
    assert finding.severity == "error" and finding.evidence.startswith(f"Container {name} has lost access to")
    assert "--data gpu_allow=disrupt" in finding.blocked_reason and host.plan().is_empty
    plan = host.plan(allow="disrupt")
    assert (list(plan.changes.container_restarts.names), plan.drains, plan.is_empty) == ([name], False, False)


def test_any_other_pod_is_restarted_only_if_the_cluster_says_that_it_is_the_nodes_own(host):
    for pod in ("agent", "train", "serve"):
        container(with_handler(host), pod, denied=REFUSED)
    assert host.plan(allow="disrupt").is_empty
    plan = plan_with(host, ["default/agent"], allow="disrupt")
    assert list(plan.changes.container_restarts.names) == ["default/agent/main"]
    (advice,) = [finding.remedy for finding in plan.findings if finding.rule == LOST and not finding.edits]
    assert advice.endswith("`gpunode cluster recover default/train`. Do the same for the others.")


@pytest.mark.parametrize(("allow", "restarts"), [("disrupt", [PLUGIN, "default/agent/main"]), ([], [])])
def test_a_permitted_reload_restarts_the_residents_that_it_cuts_off(host, allow, restarts):
    plugin = container(with_handler(host), "plugin", name=PLUGIN, grant="")
    at_risk = [plugin, container(host, "agent"), container(host, "train")]
    container(host, "safe-agent")
    host.state.update(
        reload_would_cut_off=[container["scope"] for container in at_risk], journal={"owed_reload": "boot-1"}
    )
    plan = plan_with(host, ["default/agent", "default/safe-agent"], allow=allow, drain=False)
    assert list(plan.changes.container_restarts.names) == restarts


@pytest.mark.parametrize(
    ("metadata", "policy", "is_resident"),
    [
        ({"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}, "Always", True),
        ({"annotations": {MIRROR_ANNOTATION: "a"}}, "Always", True),
        ({"annotations": {MIRROR_ANNOTATION: "a"}}, "Never", False),
        ({"ownerReferences": [{"kind": "ReplicaSet", "controller": True}]}, "Always", False),
    ],
)
def test_a_resident_is_a_pod_that_stays_and_would_be_started_again(metadata, policy, is_resident):
    pod = {
        "metadata": {"namespace": "a", "name": "b", "uid": "c", **metadata},
        "spec": {"restartPolicy": policy},
    }
    assert parse_pod({**pod, "status": {"phase": "Running"}}).is_resident == is_resident


@pytest.mark.parametrize(("has_reloaded", "count"), [(False, 1), (True, 2)])
def test_a_container_that_does_not_come_back_leaves_the_run_unfinished(monkeypatch, has_reloaded, count):
    """The second still has its access, which systemd 257 takes some time after a reload."""
    running = [
        {"id": "1", "name": PLUGIN, "scope": "1.scope", "denied": REFUSED},
        {"id": "2", "name": EXPORTER, "scope": "2.scope", "denied": []},
    ]
    commands = []
    monkeypatch.setattr(pod_restarts, "_running", lambda tree, names: running)
    monkeypatch.setattr(pod_restarts.services, "systemctl", lambda *words: commands.append(words))
    monkeypatch.setattr(pod_restarts.reload_risk, "containers_at_risk", lambda tree: ["2.scope"])
    monkeypatch.setattr(pod_restarts, "SECONDS", -1)
    names, scopes = [PLUGIN, EXPORTER], ["1.scope", "2.scope"]
    with pytest.raises(Failure, match=f"but {', '.join(names[:count])} did not come back") as failure:
        pod_restarts.restart_cut_off(None, names, has_reloaded)
    assert (failure.value.outcome, commands) == (UNFINISHED, [("stop", "--no-block", "--", *scopes[:count])])
