import json
from types import SimpleNamespace

import pytest

from gpunode.cluster.setup import steps
from gpunode.cluster.setup.plugin import IMAGE, PRESENT
from gpunode.kube.api import Api
from gpunode.kube.choice import Choice
from gpunode.kube.errors import UnavailableError
from gpunode.rules.cluster.model.view import ClusterView
from lab import workloads
from tests.support.hosts import TOOLKIT_CONFIG
from tests.support.kube.applying import (
    CLASSES,
    HELM,
    MIRROR,
    NODE,
    SET,
    add_host,
    apply,
    config,
    fleet,
    label,
    other_plugin,
    stored,
    template,
    variables,
)
from tests.support.kube.cluster_setup import MOUNTS_ONLY, documented, load

__all__ = ["fleet"]
pytestmark = pytest.mark.conda


def meanwhile(action):
    """An input that confirms once that is done."""
    return SimpleNamespace(readline=lambda size: [action(), "y\n"][1])


def test_with_the_documented_rights_it_shows_asks_applies_and_then_changes_nothing(fleet):
    fleet.kubeconfig = fleet.server.limited_kubeconfig(load(documented("RBAC")))
    Api(Choice(str(fleet.server.kubeconfig), None).read).patch(
        "nodes", "gpu", {"spec": {"unschedulable": True}}
    )
    before, options = stored(fleet), ("inventory", "--time-slicing", 4)
    assert apply(fleet, *options, "--dry-run", "-y") == 2
    assert f'+    {PRESENT}: "true"\n' in fleet.out
    assert "+          replicas: 4\n" in fleet.out
    assert "managedFields" not in fleet.out
    assert apply(fleet, *options, stdin="n\n") == 2
    assert apply(fleet, *options) == 1
    assert "pass -y" in fleet.said
    assert stored(fleet) == before

    assert apply(fleet, *options, stdin="y\n") == 0, fleet.said
    assert fleet.server.request("GET", f"{CLASSES}/nvidia")["handler"] == "nvidia"
    assert (label(fleet), template(fleet)["spec"]["containers"][0]["image"]) == ("true", IMAGE)
    assert fleet.server.node("gpu")["spec"]["unschedulable"]  # As a drain left it, under the same manager.
    after = stored(fleet)
    assert apply(fleet, *options, "--json") == 0
    assert [obj["action"] for obj in json.loads(fleet.out)["objects"]] == ["none"] * 4
    assert stored(fleet) == after


def test_what_an_option_set_up_stays_until_it_is_given_again(fleet):
    strategy = ("--data", "gpu_device_list_strategy=cdi-cri")
    assert apply(fleet, "inventory", *strategy, "--time-slicing", 4, "--image", MIRROR, "-y") == 0, fleet.said
    assert variables(fleet)["NVIDIA_DRIVER_ROOT"] == "/"
    before, pods = stored(fleet), template(fleet)
    for options in [(), ("--device-plugin",), ("inventory", "--device-plugin")]:
        assert (apply(fleet, *options, "-y"), stored(fleet)) == (0, before)
    assert f"keeps its image {MIRROR}" in fleet.said

    assert apply(fleet, "--time-slicing", 1, "--dry-run") == 2
    assert "pods of the device plugin will be replaced" in fleet.said
    assert apply(fleet, "--time-slicing", 1, "-y") == 0
    assert config(fleet) == "version: v1\n"
    assert template(fleet)["spec"]["containers"] == pods["spec"]["containers"]
    assert template(fleet)["metadata"] != pods["metadata"]


def test_the_plugin_follows_the_hosts_but_only_if_it_can_suit_them_all(fleet):
    other = add_host(fleet, "other").write(TOOLKIT_CONFIG, MOUNTS_ONLY)
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 2
    assert '["volume-mounts"] on other' in fleet.said
    assert set(stored(fleet)) == {"RuntimeClass nvidia", "Node gpu", "Node other"}

    other.write(TOOLKIT_CONFIG, "")
    assert (
        apply(fleet, "inventory", "--device-plugin", "--data", "gpu_device_list_strategy=volume-mounts") == 2
    )
    assert "not set up for the strategy volume-mounts" in fleet.said
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0

    other.write(TOOLKIT_CONFIG, MOUNTS_ONLY)
    assert apply(fleet, "inventory", "--limit", "other", "--device-plugin", "-y") == 2
    assert "would also change on the Node gpu" in fleet.said
    fleet.hosts["gpu"].write(TOOLKIT_CONFIG, MOUNTS_ONLY)
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0
    assert variables(fleet)["DEVICE_LIST_STRATEGY"] == "volume-mounts"
    assert template(fleet)["spec"]["containers"][0]["securityContext"] == {
        "capabilities": {"add": ["SYS_ADMIN"]}
    }

    add_host(fleet, "new")
    assert (apply(fleet, "inventory", "-y"), label(fleet, "new")) == (2, None)


def test_without_a_target_only_nodes_with_a_sign_of_a_gpu_are_labelled(fleet):
    sign = {"feature.node.kubernetes.io/pci-10de.present": "true"}
    for name, labels in {"found": sign, "barred": {**sign, PRESENT: "false"}}.items():
        fleet.server.add_node(name, name)
        fleet.server.request("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": labels}})
    assert apply(fleet, "-y") == 0
    assert [label(fleet, name) for name in ("gpu", "found", "barred")] == [None, "true", "false"]


@pytest.mark.parametrize(
    ("metadata", "handler", "owner", "status"),
    [
        (HELM, "nvidia", "the Helm release nvdp", 0),
        (
            {"labels": {"objectset.rio.cattle.io/hash": "1"}},
            "nvidia",
            "the deploy controller of k3s or RKE2",
            0,
        ),
        ({}, "runc", "the field manager lab", 2),
    ],
)
def test_a_runtime_class_of_someone_elses_is_left(fleet, metadata, handler, owner, status):
    fleet.server.request("POST", CLASSES, {"metadata": {"name": "nvidia", **metadata}, "handler": handler})
    version = stored(fleet)["RuntimeClass nvidia"]
    assert apply(fleet, "inventory", "--device-plugin", "-y") == status
    assert f"left alone: RuntimeClass nvidia: {owner} owns it" in fleet.said
    assert stored(fleet)["RuntimeClass nvidia"] == version
    assert ("DaemonSet nvidia-device-plugin" in stored(fleet)) == (status == 0)


def test_under_the_operator_nothing_is_touched(fleet, monkeypatch):
    listed, before = ClusterView.listed, stored(fleet)
    policies = [{"metadata": {"name": "cluster-policy"}, "spec": {"devicePlugin": {}}}]
    monkeypatch.setattr(
        ClusterView,
        "listed",
        lambda view, name: policies if name == "clusterpolicies" else listed(view, name),
    )
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0
    assert (fleet.said.count("the GPU Operator"), stored(fleet)) == (3, before)


RIVALS = {
    "the DaemonSet kube-system/nvdp, which belongs to the Helm release nvdp": other_plugin,
    "the pod default/static already runs a device plugin": lambda fleet: fleet.server.add_pod(
        "static", "gpu", "Node", spec={"containers": [{"name": "main", "image": IMAGE}]}
    ),
    "AKS runs the device plugin or the DRA driver as a service": lambda fleet: fleet.server.request(
        "PATCH", NODE, {"metadata": {"labels": {"kubernetes.azure.com/dcgm-exporter": "enabled"}}}
    ),
    "which belongs to GKE": lambda fleet: other_plugin(
        fleet, containers=[{"name": "main", "image": "gke.gcr.io/nvidia-gpu-device-plugin:1"}]
    ),
    "advertises GPUs on the Node gpu": lambda fleet: fleet.server.request(
        "PATCH", f"{NODE}/status", {"status": {"allocatable": {"nvidia.com/gpu": "1"}}}
    ),
}


@pytest.mark.parametrize("reason", RIVALS)
def test_no_second_plugin_is_started(fleet, reason):
    RIVALS[reason](fleet)
    assert apply(fleet, "inventory", "--time-slicing", 2, "-y") == 2
    assert reason in fleet.said
    assert not [name for name in stored(fleet) if name.endswith("nvidia-device-plugin")]


def test_no_second_plugin_is_started_by_a_label(fleet):
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0
    add_host(fleet, "new")
    other_plugin(fleet, nodeSelector={"kubernetes.io/hostname": "new"})
    assert (apply(fleet, "inventory", "-y"), label(fleet, "new")) == (0, None)
    assert "on a Node that has another device plugin" in fleet.said


def test_a_conflict_is_not_forced_and_holds_back_both_of_the_plugins_objects(fleet):
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0
    narrowed = {"spec": {"template": {"spec": {"nodeSelector": {"pool": "a"}}}}}
    fleet.server.request("PATCH", SET, narrowed, "kubectl-edit")
    before = stored(fleet)
    assert apply(fleet, "inventory", "--time-slicing", 2, "-y") == 2
    assert "kubectl-edit" in fleet.said
    assert stored(fleet) == before


def test_what_others_added_to_the_plugin_stays_and_is_not_shown(fleet):
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0
    pods = template(fleet)
    pods["metadata"]["annotations"]["hook"] = "hunter2"
    pods["spec"]["containers"][0]["env"].insert(0, {"name": "TOKEN", "value": "hunter2"})
    fleet.server.request("PATCH", SET, {"spec": {"template": pods}}, "kubectl-edit")
    assert apply(fleet, "--time-slicing", 2, "--image", MIRROR, "-y") == 0
    assert "hunter2" not in fleet.said
    assert json.dumps(template(fleet)).count("hunter2") == 2
    before = stored(fleet)
    assert (apply(fleet, "--device-plugin", "-y"), stored(fleet)) == (0, before)


CHANGES = {
    "Node gpu changed after the diff": lambda fleet: fleet.server.set_cordon("gpu", True),
    "no Node has the host's system UUID": lambda fleet: fleet.server.request("DELETE", NODE),
    "must now leave RuntimeClass nvidia alone": lambda fleet: fleet.server.request(
        "POST", CLASSES, workloads.RUNTIME_CLASS
    ),
    "kube-system/nvdp": other_plugin,
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_change_while_it_asks_refuses_the_whole_run(fleet, cause):
    then = {}
    answer = meanwhile(lambda: [CHANGES[cause](fleet), then.update(stored(fleet))])
    assert apply(fleet, "inventory", "--device-plugin", stdin=answer) == 1
    assert cause in fleet.said
    assert stored(fleet) == then


def test_a_heartbeat_is_no_change(fleet):
    beat = {"status": {"conditions": [{"type": "Ready", "status": "True", "reason": "again"}]}}
    answer = meanwhile(lambda: fleet.server.request("PATCH", f"{NODE}/status", beat))
    assert (apply(fleet, "inventory", stdin=answer), label(fleet)) == (0, "true")


def before_write(monkeypatch, subject, action):
    write = steps.apply
    monkeypatch.setattr(
        steps, "apply", lambda api, step: [step.subject.startswith(subject) and action(), write(api, step)]
    )


@pytest.mark.parametrize("is_gone", [True, False])
def test_a_node_that_goes_or_changes_just_before_its_write_is_not_written(fleet, monkeypatch, is_gone):
    server = fleet.server
    before_write(
        monkeypatch,
        "Node",
        lambda: server.request("DELETE", NODE) if is_gone else server.set_cordon("gpu", True),
    )
    assert apply(fleet, "inventory", "-y") == 1
    assert "applied: RuntimeClass nvidia\nnot applied: Node gpu\n" in fleet.out
    assert "Node gpu changed after the diff" in fleet.said
    assert "Node gpu" not in stored(fleet) if is_gone else label(fleet) is None


def test_a_failure_halfway_says_how_far_it_came_and_the_next_run_finishes(fleet, monkeypatch):
    def fail():
        raise UnavailableError("the server went away")

    with monkeypatch.context() as patch:
        before_write(patch, "DaemonSet", fail)
        assert apply(fleet, "inventory", "--time-slicing", 3, "-y", "--json") == 1
    document = json.loads(fleet.out)
    assert [obj["result"] for obj in document["objects"]] == ["applied", "applied", "unknown", "not-applied"]
    assert (document["error"], document["hosts"][0]["status"]) == ("the server went away", "failed")
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0
    assert "replicas: 3" in config(fleet)


def test_a_missing_right_for_the_last_write_stops_the_first(fleet):
    nodes, *rules = load(documented("RBAC"))
    fleet.kubeconfig = fleet.server.limited_kubeconfig([{**nodes, "verbs": ["get", "list"]}, *rules])
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 1
    assert "`patch` on `nodes`" in fleet.said
    assert list(stored(fleet)) == ["Node gpu"]


@pytest.mark.parametrize(
    "options",
    [
        ("--image", "plugin"),
        ("--image", "host:5000/plugin"),
        ("--image", "plugin:latest"),
        ("--data", "gpu_count=1"),
    ],
)
def test_bad_usage_changes_nothing(fleet, options):
    assert (apply(fleet, *options, "-y"), list(stored(fleet))) == (1, ["Node gpu"])
    assert options[0] in fleet.said
