"""The rules of `cluster check` about what Nodes offer and what pods ask for."""

import sys

import pytest

from gpunode.kube.errors import RefusedError
from gpunode.rules.cluster.diagnose import diagnose
from gpunode.rules.cluster.model.index import index_of
from gpunode.rules.registry import all_rules, cluster_rules, host_rules
from tests.support import gpus
from tests.support.kube.api_objects import container, node, pod, runtime_class, view
from tests.support.kube.cluster_checks import (
    PRESENT,
    Checked,
    aged,
    charts_plugin,
    configs,
    controller,
    counted,
    crashing,
    joined,
    offering,
    owned,
    plugin,
    shared,
)
from tests.support.software.operator import lacks_driver

CONFIG_LABEL = "nvidia.com/device-plugin.config"
TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
AUTOSCALER = {"metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-system"}}
REFUSED = "Allocate failed due to rpc error: maximum request size for shared resources is 1; found 2"


def waiting(gpus=1, resource="nvidia.com/gpu", **spec):
    main = container(0, resources={"limits": {resource: str(gpus)}})
    return pod("train", phase="Pending", containers=[main], **spec)


def affinity(*terms, kind="matchExpressions"):
    wanted = [
        {kind: [{"key": key, "operator": operator, "values": values}]} for key, operator, *values in terms
    ]
    return {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": wanted}}
        }
    }


def settings(made, labels=None, **files):
    seen = view(nodes=[node("a", 1, labels)], pods=[made], configmaps=configs(**files))
    return index_of(seen).nodes["a"].settings


def test_every_rule_says_all_of_itself_under_an_id_of_its_own():
    rules = cluster_rules().values()
    assert len(all_rules()) == len(host_rules()) + len(rules)
    assert all(rule.meaning and rule.breaks and rule.sign and rule.remedy for rule in rules)
    assert {name for rule in rules for name in rule.explains} <= cluster_rules().keys()


@pytest.mark.parametrize(
    ("details", "strategies"),
    [
        ({}, ("cdi-cri", "envvar")),
        ({"env": {"DEVICE_LIST_STRATEGY": "volume-mounts"}}, ("volume-mounts",)),
        (
            {"env": {"DEVICE_LIST_STRATEGY": "volume-mounts"}, "args": ["--device-list-strategy=envvar"]},
            ("envvar",),
        ),
        (
            {"args": ["-device-list-strategy", "envvar", "--device-list-strategy=cdi-cri"]},
            ("envvar", "cdi-cri"),
        ),
        ({"env": {"WAY": "envvar"}, "args": ["--device-list-strategy=$(WAY)"]}, ("envvar",)),
        ({"envFrom": [{"configMapRef": {"name": "configs"}}]}, ("cdi-annotations",)),
    ],
)
def test_a_flag_beats_a_variable_which_beats_the_file(details, strategies):
    file = "flags:\n  plugin:\n    deviceListStrategy: [cdi-cri, envvar]\n"
    found = settings(charts_plugin(**details), default=file, DEVICE_LIST_STRATEGY="cdi-annotations")
    assert found.strategies == strategies


@pytest.mark.parametrize(
    ("labels", "details", "files", "replicas"),
    [
        ({CONFIG_LABEL: "b"}, {"default": "a"}, ("a", "b"), 3),
        ({}, {"default": "b"}, ("default", "b"), 3),
        ({}, {}, ("a", "default"), 3),
        ({}, {}, ("a",), 2),
        ({}, {"fallbacks": "empty"}, ("a",), None),
    ],
)
def test_a_nodes_config_is_chosen_as_the_config_manager_does(labels, details, files, replicas):
    texts = {name: shared(count, resource="gpu") for count, name in enumerate(files, 2)}
    assert (
        settings(charts_plugin(**details), labels, **texts).sharing.replicas.get("nvidia.com/gpu") == replicas
    )


@pytest.mark.parametrize("mount", [{"mountPath": "/etc/dp"}, {"mountPath": "/etc/dp/a", "subPath": "b"}])
def test_a_config_can_be_mounted_directly(mount):
    made = plugin(args=["--config-file=/etc/dp/a"], volumeMounts=[{"name": "it", **mount}])
    made["spec"]["volumes"] = [{"name": "it", "configMap": {"name": "configs"}}]
    replicas = settings(made, a=shared(2), b=shared(3)).sharing.replicas
    assert replicas == {"nvidia.com/gpu": 3 if "subPath" in mount else 2}


@pytest.mark.parametrize(
    ("maps", "words"),
    [
        ([], "does not exist"),
        (configs(a="", b=""), "no default config"),
        (configs(a=shared(1)), "2 or more"),
        (configs(a="version: v2"), "only v1"),
        (configs(a="flags: ["), "not valid YAML"),
        (configs(a="sharing: {timeSlicing: {}}"), "lists no resources"),
        (configs(a="flags: {plugin: {deviceListStrategy: 'envvar,cdi-cri'}}"), "not one of the strategies"),
    ],
)
def test_a_config_that_the_plugin_refuses_explains_a_silent_node(maps, words):
    checked = Checked(nodes=[node("a", 0)], pods=[charts_plugin()], configmaps=maps)
    assert words in checked.only("device-plugin-config-invalid").evidence


def test_a_config_that_may_not_be_read_is_not_checked():
    checked = Checked(pods=[charts_plugin()], forbidden=["configmaps"])
    assert not checked.rules and "`configmaps`" in checked.gap("advertised-gpus-wrong")


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ({"pods": []}, "no DaemonSet"),
        (
            {"pods": [], "daemonsets": [controller("plugin", plugin())]},
            "does not tolerate the taint nvidia.com/gpu",
        ),
        ({"pods": [crashing(plugin())]}, "CrashLoopBackOff"),
        ({"pods": [aged(plugin(), 10)]}, "is Running"),
    ],
)
def test_a_silent_gpu_node_is_told_why(objects, words):
    checked = Checked(nodes=[node("a", None, PRESENT, taints=[TAINT])], **objects)
    assert words in checked.only("gpu-not-advertised").evidence


def test_a_silent_node_without_labels_is_found_by_its_host_with_the_hosts_cause(host):
    assert "plugin-a" in Checked(nodes=[node("a", None)]).only("gpu-nodes-not-found", "warning").evidence
    lacks_driver(host.k3s().runs(nvidia=gpus.RUNTIME))
    found = Checked(joined(host), nodes=[node("a", None)]).only("gpu-not-advertised")
    assert "kernel-module-not-loaded" in found.evidence


@pytest.mark.parametrize(
    "objects",
    [
        {"nodes": [node("a", 0, PRESENT, unschedulable=True)]},
        {
            "nodes": [
                node("a", 0, PRESENT) | {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
            ]
        },
        {"nodes": [node("a", 0, {**PRESENT, "nvidia.com/mig.config.state": "pending"})]},
        {"nodes": [node("a", 0, {**PRESENT, "nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"})]},
        {
            "nodes": [node("a", None, PRESENT)],
            "pods": [pod("dra", "a", containers=[container(0, args=["gpu-kubelet-plugin"])])],
        },
        {"nodes": [node("cpu", None)], "pods": [plugin("cpu")], "configmaps": [AUTOSCALER]},
    ],
    ids=["cordoned", "down", "mig", "upgrade", "dra", "scaled to zero"],
)
def test_a_pod_that_waits_for_a_node_which_is_rightly_silent_raises_no_alarm(objects):
    checked = Checked(**objects | {"pods": [*objects.get("pods", [plugin()]), waiting()]})
    assert not checked.rules and checked.gap("gpu-request-unmet")


def test_a_node_for_virtual_machines_and_a_plugin_that_has_just_started_raise_no_alarm():
    assert not Checked(
        nodes=[node("a", 0, {"nvidia.com/gpu.workload.config": "vm-passthrough"})], pods=[]
    ).rules
    new = aged(plugin(), 0)
    new["status"]["startTime"] = new["metadata"]["creationTimestamp"]
    assert not Checked(nodes=[node("a", None, PRESENT)], pods=[new]).rules


@pytest.mark.parametrize(
    ("config", "instances", "right", "wrong"),
    [
        ({}, 0, {"gpu": 2}, {"gpu": 1}),
        (shared(4), 0, {"gpu": 8}, {"gpu": 2}),
        (shared(4, renameByDefault=True), 0, {"gpu.shared": 8, "gpu": 0}, {"gpu": 8}),
        (shared(3, "mps"), 0, {"gpu": 6}, {"gpu": 8}),
        ({}, 7, {"gpu": 2}, {"gpu": 8}),
        ({"flags": {"migStrategy": "mixed"}}, 3, {"gpu": 1, "mig-1g.5gb": 2, "mig-3g.20gb": 1}, {"gpu": 2}),
        (
            {"flags": {"migStrategy": "mixed"}, **shared(2, resource="mig-1g.5gb")},
            3,
            {"gpu": 1, "mig-1g.5gb": 6},
            {"gpu": 1, "mig-1g.5gb": 3},
        ),
        ({"flags": {"migStrategy": "single"}}, 7, {"gpu": 14}, {"gpu": 2}),
    ],
)
def test_what_is_advertised_is_held_against_nvml(host, config, instances, right, wrong):
    gpus.sound(host)["mig"] = gpus.mig(bool(instances), instances)
    if "single" in str(config):
        host.driver["nvml"]["gpus"][0]["health"]["mig"] = gpus.mig(True, instances)
    objects = {"hosts": joined(host), "pods": [charts_plugin()], "configmaps": configs(a=config)}
    healthy = Checked(nodes=[offering(right)], **objects)
    assert not healthy.rules and not healthy.gap("advertised-gpus-wrong")
    Checked(nodes=[offering(wrong)], **objects).only("advertised-gpus-wrong")


def test_a_node_that_has_not_got_its_hosts_time_slicing_is_named(host):
    objects = {"nodes": [offering({"gpu": 2})], "pods": [charts_plugin()], "configmaps": configs(a=shared(2))}
    assert not Checked(joined(host, time_slicing=2), **objects).rules
    found = Checked(joined(host, time_slicing=4), **objects).only("advertised-gpus-wrong", "warning")
    assert "gpu_time_slicing=4" in found.evidence and "cluster apply" in found.remedy


def test_without_a_host_each_node_is_held_against_its_labels_and_its_own_config():
    def checked(on_b, replicas=4):
        nodes = [node("a", 2, counted(2)), node("b", on_b, {**counted(2, replicas), CONFIG_LABEL: "sliced"})]
        pods = [charts_plugin("a"), charts_plugin("b")]
        return Checked(nodes=nodes, pods=pods, configmaps=configs(default="", sliced=shared(4)))

    assert not checked(8).rules
    assert (
        "4 replicas of each nvidia.com/gpu, which makes 8"
        in checked(2).only("advertised-gpus-wrong", "warning").evidence
    )
    assert not checked(12).rules and "two GPU models" in checked(12).gap("advertised-gpus-wrong")
    checked(16, replicas=8).only("advertised-gpus-wrong", "warning")


@pytest.mark.parametrize(("strategy", "resource"), [("single", "gpu"), ("mixed", "mig-1g.5gb")])
def test_mig_slices_are_held_against_their_labels(strategy, resource):
    def checked(slices):
        made = offering({resource: slices}, labels={**counted(1), f"nvidia.com/{resource}.count": "7"})
        return Checked(nodes=[made], pods=[plugin(env={"MIG_STRATEGY": strategy})])

    assert not checked(7).rules and not checked(7).gap("advertised-gpus-wrong")
    checked(1).only("advertised-gpus-wrong", "warning")


def test_an_unhealthy_gpu_shows_between_capacity_and_allocatable():
    made = node("a", 2)
    made["status"]["allocatable"]["nvidia.com/gpu"] = "1"
    assert "1 nvidia.com/gpu as unhealthy" in Checked(nodes=[made]).only("advertised-gpus-wrong").evidence


@pytest.mark.parametrize(
    ("asking", "words"),
    [
        (waiting(), None),
        (waiting(2), "does not tolerate the taint nvidia.com/gpu=present:NoSchedule"),
        (waiting(2, tolerations=[{"key": "nvidia.com/gpu", "operator": "Exists"}]), None),
        (waiting(2, tolerations=[{"key": "nvidia.com/gpu", "value": "other"}]), "does not tolerate"),
        (waiting(3), "no Node has more than 2"),
        (waiting(3, schedulingGates=[{"name": "queue"}]), None),
        (waiting(1, "nvidia.com/mig-1g.5gb"), "no Node advertises nvidia.com/mig-1g.5gb"),
        (waiting(1, "nvidia/gpu"), "no Node advertises nvidia/gpu"),
        (waiting(1, "nvidia.com/gpumem", schedulerName="hami-scheduler"), None),
        (waiting(nodeSelector={"memory": "16"}), None),
        (waiting(nodeSelector={"kubernetes.io/hostname": "cpu"}), "label kubernetes.io/hostname=cpu"),
        (waiting(**affinity(("memory", "Gt", "8"))), None),
        (waiting(**affinity(("memory", "Gt", "80"))), "memory Gt 80"),
        (waiting(**affinity(("memory", "DoesNotExist"), ("memory", "In", "24"))), "node affinity"),
        (waiting(**affinity(("memory", "In", "24"), ("memory", "NotIn", "80"))), None),
        (waiting(**affinity(("metadata.name", "In", "cpu"), kind="matchFields")), "node affinity"),
    ],
)
def test_a_request_is_held_against_the_nodes_that_its_pod_allows(asking, words):
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    nodes = [
        node("a", 1, {"memory": "16"}, taints=[cordon]),
        node("b", 2, {"memory": "80"}, taints=[TAINT]),
        node("cpu", None),
    ]
    holder, ended = pod("holder", "a"), pod("ended", "a", gpus=9, phase="Succeeded")
    checked = Checked(nodes=nodes, pods=[asking, holder, ended])
    assert words in checked.only("gpu-request-unmet").evidence if words else not checked.rules


def test_a_request_too_large_for_a_silent_node_is_not_its_symptom():
    nodes = [node("a", None, counted(1))]
    assert Checked(nodes=nodes, pods=[plugin(), waiting(1)]).rules == ["gpu-not-advertised"]
    assert Checked(nodes=nodes, pods=[plugin(), waiting(2)]).rules == [
        "gpu-request-unmet",
        "gpu-not-advertised",
    ]


def test_an_autoscaler_that_adds_no_node_in_time_is_warned_of():
    Checked(pods=[aged(waiting(8), 60)], configmaps=[AUTOSCALER]).only("gpu-request-unmet", "warning")


@pytest.mark.parametrize(
    ("config", "is_fault"),
    [
        (shared(4, failRequestsGreaterThanOne=True), True),
        (shared(4), False),
        (shared(4, "mps"), True),
        (shared(4, "mps", failRequestsGreaterThanOne=False), False),
    ],
)
def test_several_replicas_in_one_container_may_be_forbidden(config, is_fault):
    failed = pod("train", "a", gpus=2) | {"status": {"phase": "Failed", "message": REFUSED}}
    long_ago = aged(owned(pod("old", "a", gpus=2) | {"status": failed["status"]}), 600)
    pair = pod("pair", "a", containers=[container(1, "one"), container(1, "two")])
    pods = [charts_plugin(), failed, long_ago, pair]
    checked = Checked(nodes=[node("a", 4, counted(1, 4))], pods=pods, configmaps=configs(a=config))
    found = [(finding.rule, finding.evidence.partition(" asks for")[0]) for finding in checked.findings]
    assert found == ([("shared-gpu-request-too-large", "The pod default/train")] if is_fault else [])


@pytest.mark.parametrize("resource", ["nodes", "pods"])
def test_without_nodes_or_pods_nothing_is_checked(resource):
    with pytest.raises(RefusedError):
        Checked(forbidden=[resource])


def fleet(size):
    """Twenty pods to a Node, among them one that waits for that Node alone, in vain."""
    names = [f"gpu-{number}" for number in range(size)]
    pods = [charts_plugin(name) for name in names]
    pods += [waiting(99, nodeSelector={"kubernetes.io/hostname": name}) for name in names]
    pods += [
        pod(f"{name}-{at}", name, gpus=at % 2, runtimeClassName="nvidia")
        for name in names
        for at in range(18)
    ]
    nodes = [node(name, 16, counted(4, 4)) for name in names]
    return view(nodes=nodes, pods=pods, runtimeclasses=[runtime_class()], configmaps=configs(a=shared(4)))


def test_500_nodes_and_10_000_pods_cost_the_requests_of_one_node():
    small, large = fleet(1), fleet(500)
    diagnose(small)
    findings = [finding.rule for verdict in diagnose(large).values() for finding in verdict.findings]
    assert findings == ["gpu-request-unmet"] * 500 and len(large.listed("pods")) == 10_000
    assert large.reader.calls == small.reader.calls and len(large.reader.calls) <= 12


def test_the_work_grows_in_step_with_the_cluster():
    def calls(size):
        seen, count = fleet(size), iter(range(10**9))
        sys.setprofile(lambda *_: next(count))
        try:
            diagnose(seen)
        finally:
            sys.setprofile(None)
        return next(count)

    calls(1)  # The rules are imported.
    assert calls(80) < 4.05 * calls(20)


def test_a_node_with_no_condition_is_checked_and_allocatable_alone_can_meet_a_request():
    silent, offers = node("a", None, PRESENT), node("a", 1)
    del silent["status"]["conditions"], offers["status"]["capacity"]
    Checked(nodes=[silent]).only("gpu-not-advertised")
    assert not Checked(nodes=[offers], pods=[plugin(), waiting()]).rules


@pytest.mark.parametrize(("offered", "rules"), [(8, []), (2, ["advertised-gpus-wrong"])])
def test_with_no_plugin_seen_the_labels_give_the_replicas(offered, rules):
    assert Checked(nodes=[node("a", offered, counted(2, 4))], pods=[]).rules == rules
