"""The rules of `cluster check` about runtimes, the toolkit and the Operator's values."""

import pytest

from gpunode.report.cluster import check as cluster_check
from tests.support import containers, working
from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, RUNTIME, TOOLKIT_CONFIG, device_nodes
from tests.support.kube.api_objects import node, pod, runtime_class
from tests.support.kube.cluster_checks import (
    NO_SMI,
    PRESENT,
    SYS_ADMIN,
    Checked,
    aged,
    controller,
    counted,
    crashing,
    joined,
    operators_plugin,
    owned,
    plugin,
    policy,
)
from tests.support.reports import shown
from tests.support.software.operator import lacks_driver

VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged"
MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
K3S_SOCKET = "/run/k3s/containerd/containerd.sock"
PLUGIN_CONTAINER = "kube-system/plugin-a/nvidia-device-plugin-ctr"
NVIDIA = {"runtimeClassName": "nvidia"}


def silent(**more):
    return [node("a", None, PRESENT, **more)]


def with_flags(host, variable=True, mounts=False, default="runc", **settings):
    host.write(TOOLKIT_CONFIG, f"{VARIABLE} = {variable}\n{MOUNTS} = {mounts}\n".lower())
    return joined(on_containerd(host, default), **settings)


def on_containerd(host, default="runc"):
    config = f'{containers.WITH_NVIDIA}[{containers.V2}.containerd]\ndefault_runtime_name = "{default}"\n'
    return host.containerd(config).runs(default, runc="", nvidia=RUNTIME).start_now()


@pytest.mark.parametrize("resource", ["deployments", "statefulsets", "jobs", "cronjobs"])
def test_a_missing_class_is_found_in_a_template_whose_pods_are_refused(resource):
    made = controller("train", pod("x", runtimeClassName="nvidia-cdi"))
    made["spec"] = {"jobTemplate": {"spec": made["spec"]}} if resource == "cronjobs" else made["spec"]
    found = Checked(**{resource: [made]}).only("runtime-class-missing")
    assert "default/train" in found.evidence and "exists: nvidia" in found.remedy


def test_a_missing_class_matters_only_to_gpu_workloads_that_are_to_run():
    done = controller("done", pod("x", runtimeClassName="gone"))
    done["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}
    assert not Checked(
        jobs=[done], deployments=[controller("web", pod("x", gpus=0, runtimeClassName="kata"))]
    ).rules
    Checked(deployments=[controller("idle", pod("x", runtimeClassName="gone"), replicas=0)]).only(
        "runtime-class-missing", "warning"
    )


def test_the_plugins_missing_class_explains_the_silent_node_and_the_waiting_pod():
    objects = {"nodes": silent(), "pods": [pod("train", phase="Pending")], "runtimeclasses": []}
    found = Checked(daemonsets=[controller("plugin", plugin())], **objects).only("runtime-class-missing")
    assert found.explains == ("gpu-not-advertised", "gpu-request-unmet")


def test_pods_stand_in_for_templates_that_may_not_be_listed():
    checked = Checked(
        pods=[plugin(), owned(pod("train", runtimeClassName="gone"))], forbidden=["deployments"]
    )
    assert "pod default/train" in checked.only("runtime-class-missing").evidence
    assert "`deployments`" in checked.gap("runtime-class-missing")


def test_a_handler_that_the_nodes_status_lacks_explains_its_silence():
    found = Checked(nodes=silent(handlers=("", "runc"))).only("runtime-handler-missing")
    assert "kube-system/plugin-a" in found.evidence and found.explains == ("gpu-not-advertised",)


def test_a_handler_that_only_another_node_has_is_a_warning_unless_the_pods_keep_off():
    nodes = [node("a", 1), node("b", 1, handlers=("", "runc"))]
    plugins = [plugin(), operators_plugin("b", "cdi-cri", runtime="")]
    checked = Checked(nodes=nodes, pods=[*plugins, pod("train", "a", **NVIDIA)])
    assert [checked.only("runtime-handler-missing", "warning")] == checked.verdicts["b"].findings
    pinned = pod("train", "a", nodeSelector={"kubernetes.io/hostname": "a"}, **NVIDIA)
    assert not Checked(nodes=nodes, pods=[*plugins, pinned]).rules


def test_where_the_status_lists_no_handlers_an_event_or_the_host_tells(host):
    objects = {"nodes": [node("a", 1, handlers=())], "pods": [pod("train", "a", phase="Pending", **NVIDIA)]}
    assert "lists no runtime handlers" in Checked(**objects).gap("runtime-handler-missing")
    event = {"metadata": {}, "message": 'no runtime for "nvidia" is configured'}
    event["involvedObject"] = {"namespace": "default", "name": "train"}
    Checked(events=[event], **objects).only("runtime-handler-missing")
    event["involvedObject"]["uid"] = "of-an-earlier-pod"
    assert not Checked(events=[event], **objects).rules
    checked = Checked(joined(host.containerd().runs(runc="")), **objects)
    assert (
        checked.rules[0] == "runtime-handler-missing"
        and "runtime-not-registered" in checked.findings[0].remedy
    )


def test_a_new_node_of_the_operators_may_lack_its_handler_for_a_while():
    def after(minutes):
        made = node(
            "a", None, {**PRESENT, "nvidia.com/gpu.deploy.device-plugin": "true"}, handlers=("", "runc")
        )
        return Checked(nodes=[aged(made, minutes)], pods=[operators_plugin()])

    assert not after(5).rules and "still setting" in after(5).gap("runtime-handler-missing")
    after(60).only("runtime-handler-missing")


def test_the_usual_class_is_held_against_a_gpu_node_before_any_pod_names_it():
    objects = {"nodes": [node("a", 1, handlers=("", "runc"))], "pods": []}
    Checked(**objects).only("runtime-handler-missing", "warning")
    confined = runtime_class() | {"scheduling": {"nodeSelector": {"pool": "other"}}}
    assert not Checked(runtimeclasses=[confined], **objects).rules
    Checked(daemonsets=[controller("plugin", plugin())], **objects).only("runtime-handler-missing")


@pytest.mark.parametrize(("default", "rules"), [("runc", ["runtime-class-missing"]), ("nvidia", [])])
def test_a_handler_that_is_not_the_default_needs_a_class(host, default, rules):
    assert Checked(with_flags(host, default=default), pods=[], runtimeclasses=[]).rules == rules


@pytest.mark.parametrize(
    ("details", "variable", "rule"),
    [
        ({"runtime": ""}, True, "device-plugin-under-runc"),
        ({"env": {"DEVICE_LIST_STRATEGY": "volume-mounts"}}, True, "device-plugin-strategy-refused"),
        ({"env": {"DEVICE_LIST_STRATEGY": "volume-mounts"}}, False, "device-plugin-lacks-sys-admin"),
        ({"env": {"DEVICE_LIST_STRATEGY": "mounts"}}, True, "device-plugin-config-invalid"),
    ],
)
def test_a_plugin_without_a_pod_is_checked_by_its_daemon_set(host, details, variable, rule):
    hosts, made = with_flags(host, variable, not variable), controller("plugin", plugin(**details))
    Checked(hosts, pods=[], daemonsets=[made]).only(rule)
    made["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "other"}
    elsewhere = Checked(hosts, pods=[], daemonsets=[made])
    assert not elsewhere.rules and "no pod on the Node, and no DaemonSet" in elsewhere.gap(rule)


def test_a_waiting_pod_is_named_if_it_can_land_only_under_runc(host):
    hosts, pods = with_flags(host), [plugin(), pod("train", phase="Pending")]
    assert "will start under runc" in Checked(hosts, pods=pods).only("gpu-pod-under-runc").evidence
    Checked(hosts, pods=pods[1:]).only("gpu-pod-under-runc", "warning")
    assert not Checked(hosts, pods=pods, nodes=[node("a", 1), node("b", 1)]).rules
    assert not Checked(hosts, pods=[plugin(), pod("train", phase="Pending", **NVIDIA)]).rules


def test_a_policy_without_a_spec_has_the_defaults(host):
    bare = [{"metadata": {"name": "cluster-policy"}}]
    Checked(joined(working.on_k3s(host)), clusterpolicies=bare).only("operator-runtime-path-wrong")


def test_the_cluster_is_not_counted_as_a_host():
    checked = Checked(pods=[plugin(), pod("greedy", gpus=2, phase="Pending")])
    said = shown(*cluster_check.reports(checked.verdicts, {}), view="diagnosis")
    assert "\nthe cluster as a whole\n  error: " in said and "1 Node: " in said and "(cluster)" not in said


def test_a_cordoned_node_may_lack_its_handler():
    checked = Checked(nodes=silent(handlers=("", "runc"), unschedulable=True))
    assert not checked.rules and "cordoned" in checked.gap("runtime-handler-missing")


def test_a_node_whose_host_can_be_read_only_in_part_has_failed(host):
    on_containerd(host).path(TOOLKIT_CONFIG).unlink()
    host.path(TOOLKIT_CONFIG).mkdir()
    whole, node_a = cluster_check.reports(Checked(joined(host)).verdicts, {})
    assert (whole.status, node_a.status) == ("healthy", "failed") and TOOLKIT_CONFIG in node_a.message


def test_a_plugin_under_runc_is_the_cause_of_a_silent_node(host):
    objects = {"nodes": silent(), "pods": [crashing(plugin(runtime=""))]}
    found = Checked(with_flags(host), **objects).only("device-plugin-under-runc")
    assert "default runtime is runc" in found.evidence
    assert found.blocked_reason.startswith(
        'gpunode does not make "nvidia" the default runtime unless you ask. '
        "Run `gpunode apply --data gpu_default_runtime=true`, and then restart the device plugin"
    )
    assert found.explains == ("gpu-not-advertised",)
    blind = Checked(**objects)
    assert [(finding.rule, finding.severity) for finding in blind.findings] == [
        ("gpu-not-advertised", "error"),
        ("device-plugin-under-runc", "warning"),
    ]
    bare = Checked(nodes=silent(handlers=("", "runc")), pods=objects["pods"], runtimeclasses=[])
    found = bare.only("device-plugin-under-runc")
    assert 'add the "nvidia" runtime' in found.remedy and "create the RuntimeClass" in found.remedy
    assert "=true` with the Node's host in TARGET, and then" in found.blocked_reason


@pytest.mark.parametrize(
    ("kind", "step"),
    [("DaemonSet", "with `kubectl delete pod -n kube-system plugin-a`."), ("Node", "on this Node.")],
)
def test_deleting_the_plugins_pod_is_suggested_only_if_a_daemon_set_replaces_it(kind, step):
    pods = [owned(plugin(env={"DEVICE_LIST_STRATEGY": "mounts"}), kind)]
    assert Checked(pods=pods).only("device-plugin-config-invalid").remedy.endswith(step)


@pytest.mark.parametrize(
    ("default", "toolkit", "gpus", "words"),
    [
        ("runc", RUNTIME, 1, "will next start"),
        ("nvidia", "", None, 'before "nvidia"'),
        ("runc", "", 1, None),
        ("nvidia", RUNTIME, 1, None),
    ],
)
def test_a_running_plugin_is_held_against_the_default_of_today(host, default, toolkit, gpus, words):
    host.pod("x", toolkit=toolkit).state["workloads"][0]["name"] = PLUGIN_CONTAINER
    checked = Checked(with_flags(host, default=default), nodes=[node("a", gpus)], pods=[plugin(runtime="")])
    assert words in checked.only("device-plugin-under-runc").evidence if words else not checked.rules


def test_only_the_pod_without_a_class_is_named_and_its_lack_of_devices_is_a_symptom(host):
    containers.container(host, "good")
    containers.container(host, "train", toolkit="", handler="", devices={}, libraries={})
    pods = [plugin(), pod("good", "a", **NVIDIA), pod("train", "a")]
    found = Checked(with_flags(host), pods=pods).only("gpu-pod-under-runc")
    assert (
        found.evidence.startswith("The pod default/train was") and "gpu-pod-without-devices" in found.explains
    )


def test_without_a_host_a_pod_under_runc_shows_by_its_message_or_its_class():
    assert "TARGET" in Checked(pods=[plugin(), pod("train", "a")]).gap("gpu-pod-under-runc")
    failed = crashing(pod("train", "a", phase="Failed"), NO_SMI)
    Checked(pods=[plugin(), failed]).only("gpu-pod-under-runc")
    assert not Checked(pods=[plugin(), owned(failed, "Job")]).rules
    classes = [runtime_class(), runtime_class("crun"), runtime_class("kata")]
    objects = {"nodes": [node("a", 1, handlers=("nvidia", "crun", "kata"))], "runtimeclasses": classes}
    Checked(pods=[plugin(), pod("train", "a", runtimeClassName="crun")], **objects).only("gpu-pod-under-runc")
    assert not Checked(pods=[plugin(), pod("train", "a", runtimeClassName="kata")], **objects).rules


def test_a_plugin_that_works_without_a_class_proves_the_default():
    checked = Checked(pods=[plugin(runtime=""), pod("train", "a")])
    assert not checked.rules and not checked.gap("gpu-pod-under-runc")


def test_a_pod_that_brings_its_own_libraries_may_run_under_runc(host):
    containers.container(host, toolkit="", handler="", libraries={}, own_libraries=["libcuda"])
    assert not Checked(with_flags(host), pods=[plugin(), pod("train", "a")]).rules


@pytest.mark.parametrize(
    ("strategy", "variable", "mounts", "breaks"),
    [
        ("envvar", True, False, None),
        ("envvar", False, True, "without a GPU"),
        ("volume-mounts", True, False, "fail to start"),
        ("volume-mounts", False, False, "without a GPU"),
        ("volume-mounts", False, True, None),
        ("envvar, volume-mounts", True, False, "fail to start"),
        ("envvar,cdi-annotations", False, False, None),
    ],
)
def test_the_strategy_is_held_against_the_toolkits_flags(host, strategy, variable, mounts, breaks):
    pods = [plugin(env={"DEVICE_LIST_STRATEGY": strategy}, securityContext=SYS_ADMIN)]
    checked = Checked(with_flags(host, variable, mounts), pods=pods)
    assert breaks in checked.only("device-plugin-strategy-refused").breaks if breaks else not checked.rules


@pytest.mark.parametrize(
    ("version", "rules"), [("1.7.24", ["device-plugin-strategy-refused"]), ("2.0.5", [])]
)
def test_a_cdi_strategy_needs_cdi_in_the_engine(host, version, rules):
    host.containerd(containers.WITH_NVIDIA, version).runs(runc="", nvidia=RUNTIME).start_now()
    assert Checked(joined(host), pods=[plugin(env={"DEVICE_LIST_STRATEGY": "cdi-cri"})]).rules == rules


def test_without_a_host_the_flags_come_from_the_policy_or_a_pods_message():
    pods = [operators_plugin(strategy="volume-mounts")]
    variable = "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS"
    assert (
        variable in Checked(pods=pods, clusterpolicies=policy()).only("device-plugin-strategy-refused").remedy
    )
    assert not Checked(pods=pods, clusterpolicies=policy({variable: "true"})).rules
    assert "TARGET" in Checked(pods=pods).gap("device-plugin-strategy-refused")
    refused = crashing(pod("train", "a", **NVIDIA), "/var/run/nvidia-container-devices: unknown device")
    Checked(pods=[*pods, refused]).only("device-plugin-strategy-refused")


@pytest.mark.parametrize(
    ("details", "is_fault"),
    [
        ({"securityContext": {"capabilities": {"drop": ["ALL"]}}}, True),
        ({"securityContext": {"capabilities": {"drop": ["ALL"], "add": ["SYS_ADMIN"]}}}, False),
        ({"securityContext": {"privileged": True}}, False),
        ({"volumeMounts": [{"name": "null", "mountPath": "/var/run/nvidia-container-devices/all"}]}, False),
    ],
)
def test_the_plugin_needs_sys_admin_where_the_variable_is_refused(host, details, is_fault):
    pods = [plugin(env={"DEVICE_LIST_STRATEGY": "volume-mounts"}, **details)]
    checked = Checked(
        with_flags(host, False, True), pods=pods, nodes=silent() if is_fault else [node("a", 1)]
    )
    assert checked.rules == (["device-plugin-lacks-sys-admin"] if is_fault else [])


def test_the_plugin_needs_sys_admin_to_watch_mig_devices():
    pods = [crashing(plugin(), "cannot set MIG_MONITOR_DEVICES in non privileged container")]
    Checked(nodes=silent(), pods=pods).only("device-plugin-lacks-sys-admin")


@pytest.mark.parametrize(
    ("details", "problem", "cause"),
    [
        ({"devices": {}, "libraries": {}}, "no /dev/nvidiactl", "running-container-without-gpu"),
        (
            {"denied": ["/dev/nvidiactl"], "has_legacy_hook": True},
            "cgroup denies access to",
            "gpu-lost-on-cgroup-update",
        ),
    ],
)
def test_a_running_pod_without_its_devices_is_named_with_the_hosts_cause(host, details, problem, cause):
    containers.container(host, "train", **details)
    containers.container(host, "rain")
    pods = [plugin(), pod("train", "a", **NVIDIA), pod("rain", "a", **NVIDIA)]
    found = Checked(with_flags(host), pods=pods).only("gpu-pod-without-devices")
    assert problem in found.evidence and cause in found.evidence and "recover default/train" in found.remedy


def test_a_snapshot_of_an_earlier_container_proves_nothing(host):
    containers.container(host, devices={}, libraries={})
    train = pod("train", "a", **NVIDIA)
    train["status"]["containerStatuses"] = [
        {"name": "main", "state": {"running": {}}, "containerID": "x://new"}
    ]
    checked = Checked(with_flags(host), pods=[plugin(), train])
    assert "running-container-without-gpu" in checked.only("gpu-host-has-errors", "warning").evidence
    assert "does not include the running container" in checked.gap("gpu-pod-without-devices")


def test_a_host_of_another_cluster_is_said_to_be_one(host):
    checked = Checked(joined(on_containerd(host), "z"))
    assert "host-z matches no Node" in checked.only("host-not-in-cluster", "warning").evidence


@pytest.mark.parametrize(
    ("values", "severity"),
    [
        (policy(), "error"),
        (policy({"CONTAINERD_SOCKET": K3S_SOCKET, "CONTAINERD_CONFIG": CONTAINERD_CONFIG}), "warning"),
        (policy({"CONTAINERD_SOCKET": "/var" + K3S_SOCKET}), None),
        (
            policy(
                {"CONTAINERD_SOCKET": K3S_SOCKET, "CONTAINERD_CONFIG": f"{K3S_DIRECTORY}/config.toml.tmpl"}
            ),
            None,
        ),
        (policy(toolkit={"enabled": False}), None),
        (policy(cdi={"nriPluginEnabled": True}), None),
    ],
)
def test_the_operators_paths_are_held_against_k3s(host, values, severity):
    checked = Checked(joined(working.on_k3s(host)), clusterpolicies=values)
    assert checked.only("operator-runtime-path-wrong", severity) if severity else not checked.rules


def test_the_wrong_socket_on_k3s_shows_without_a_host_and_explains_the_rest():
    nodes = silent(handlers=("", "runc"))
    nodes[0]["status"]["nodeInfo"]["containerRuntimeVersion"] = "containerd://2.0.5-k3s1"
    found = Checked(nodes=nodes, clusterpolicies=policy()).only("operator-runtime-path-wrong")
    assert K3S_SOCKET in found.remedy and found.explains == ("gpu-not-advertised", "runtime-handler-missing")


def test_a_containerd_with_its_config_elsewhere_needs_that_path(host):
    host.write("/opt/containerd.toml", "version = 2\n").containerd(None)
    host.state["processes"][0]["flags"] = {"config": "/opt/containerd.toml"}
    hosts = joined(host.runs(runc=""))
    assert "operator-runtime-path-wrong" in Checked(hosts, clusterpolicies=policy()).rules
    right = policy({"CONTAINERD_CONFIG": "/opt/containerd.toml"})
    assert "operator-runtime-path-wrong" not in Checked(hosts, clusterpolicies=right).rules


@pytest.mark.parametrize(("directory", "is_fault"), [(None, True), ("/opt/driver/", False)])
def test_the_operator_must_know_the_drivers_root(host, directory, is_fault):
    host.driver.update(
        devices=device_nodes(root="/opt/driver"), library="/opt/driver/lib64/libnvidia-ml.so.550.1"
    )
    checked = Checked(with_flags(host), clusterpolicies=policy(hostPaths={"driverInstallDir": directory}))
    assert ("operator-driver-root-wrong" in checked.rules) == is_fault


@pytest.mark.parametrize("is_enabled", [False, True])
def test_someone_must_install_the_driver(host, is_enabled):
    lacks_driver(host)
    checked = Checked(
        with_flags(host), nodes=silent(), clusterpolicies=policy(driver={"enabled": is_enabled})
    )
    assert checked.rules[0] == ("gpu-not-advertised" if is_enabled else "operator-driver-root-wrong")


@pytest.mark.parametrize(
    ("strategy", "runtime", "default", "of_pod", "values"),
    [
        ("envvar", "nvidia", "nvidia", {}, policy(cdi={"enabled": False})),
        ("envvar", "nvidia", "runc", NVIDIA, policy({"CONTAINERD_SET_AS_DEFAULT": "false"})),
        ("cdi-annotations,cdi-cri", "nvidia", "runc", {}, policy()),
        ("cdi-annotations,cdi-cri", "", "runc", {}, policy(cdi={"nriPluginEnabled": True})),
    ],
)
def test_each_way_to_run_the_operator_is_clean_and_fully_checked(
    host, strategy, runtime, default, of_pod, values
):
    containers.container(host)
    on_containerd(host, default).state["versions"]["/usr/bin/containerd"] = "containerd x v2.0.5 abc"
    objects = {
        "pods": [operators_plugin("a", strategy, runtime), pod("train", "a", **of_pod)],
        "clusterpolicies": values,
    }
    assert not Checked(**objects).rules
    checked = Checked(joined(host), **objects)
    assert not checked.rules and not checked.verdicts["a"].not_checked


def test_k3s_with_cpu_nodes_and_classes_for_runtimes_that_none_has_is_clean():
    classes = [runtime_class(name) for name in ("nvidia", "nvidia-experimental", "crun", "wasmtime", "spin")]
    nodes = [node("a", 1, counted(1)), node("cpu", None, handlers=("", "runc"))]
    stuck = plugin("cpu") | {"status": {"phase": "Pending"}}
    checked = Checked(
        nodes=nodes, runtimeclasses=classes, pods=[plugin(), stuck, pod("train", "a", **NVIDIA)]
    )
    assert not checked.rules and "cpu" not in checked.verdicts
