"""A rule that cannot look says so, and a cause stands in for its symptom."""

import pytest

from gpunode.fleet.session import plan_from
from gpunode.report import build
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG, V2
from tests.support.software.docker import WITH_NVIDIA, answers, docker

HANDLER = f"""version = 2
[{V2}.containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{RUNTIME}" }}
"""
AS_DEFAULT = f'[{V2}.containerd]\ndefault_runtime_name = "nvidia"\n'
PLUGIN = "kube-system/nvidia-device-plugin-x7/nvidia-device-plugin-ctr"
NEED_A_HOST = {
    *("cluster-not-checked", "cordon-left-behind", "crio-reload-not-effective", "device-nodes-missing"),
    *("device-nodes-not-persistent", "docker-wrong-daemon", "k3s-default-runtime-undetected"),
    *("k3s-rke2-conflict", "kind-node-without-gpu", "operator-broken", "operator-leftovers"),
    *("operator-starting", "runtime-binary-missing", "runtime-not-running", "runtime-restart-pending"),
}


def not_checked(host):
    return {one.rule: one.reason for one in host.plan().not_checked}


def test_a_tree_passes_nothing_that_needs_a_host(tree):
    reasons = not_checked(tree.write(CONTAINERD_CONFIG, HANDLER))
    assert NEED_A_HOST - reasons.keys() == set()
    assert "runtime-not-registered" not in reasons and "cdi-spec-stale" not in reasons
    assert "runtime-binary-missing" not in not_checked(tree.program(RUNTIME))


def test_a_tree_without_the_toolkit_is_not_said_to_have_it(tree):
    assert "toolkit-not-installed" in not_checked(tree)
    assert "toolkit-not-installed" not in not_checked(tree.program(RUNTIME))


def test_an_nvml_that_was_not_asked_has_not_passed(host):
    assert "nvml-failed" not in not_checked(host)
    host.driver["nvml"] = {"skipped": "a node is missing"}
    assert not_checked(host)["nvml-failed"] == "a node is missing"


def test_a_kind_node_s_devices_are_its_host_s_concern(host):
    host.driver["library"] = ""
    node = host.plan().host
    inside = plan_from(node.snapshot, node.settings, in_kind_node=True)
    assert not [one for one in inside.not_checked if one.rule.startswith("device-nodes")]


def test_a_running_host_is_checked_for_all_of_those(host):
    host.containerd(HANDLER).runs(nvidia=RUNTIME).state["operator"] = {"now": 9000, "booted": 0}
    assert NEED_A_HOST & not_checked(host).keys() == set()


def test_a_spec_is_not_judged_without_gpus_or_the_engines_version(tree):
    spec = "cdiVersion: 0.7.0\nkind: nvidia.com/gpu\ndevices:\n- name: all\n  containerEdits: {env: [A=b]}\n"
    reasons = not_checked(tree.program("/usr/bin/podman").write("/etc/cdi/nvidia.yaml", spec))
    assert "no GPUs" in reasons["cdi-spec-stale"]
    assert "version" in reasons["cdi-spec-too-new"] and "version" in reasons["cdi-engine-too-old"]


def test_an_engine_that_is_down_hides_what_it_has_loaded(host):
    docker(host, WITH_NVIDIA).answers["docker:/docker.service"] = {"error": "connection refused"}
    reasons = not_checked(host)
    assert (
        reasons["runtime-restart-pending"]
        == reasons["kind-node-without-gpu"]
        == "gpunode gets no answer from docker"
    )
    assert "runtime-restart-pending" not in not_checked(answers(host, nvidia=RUNTIME))


def test_device_nodes_are_not_judged_without_the_drivers_library(host):
    host.driver["library"] = ""
    assert "library" in not_checked(host)["device-nodes-missing"]


def test_a_rejected_config_stands_in_for_the_engine_that_it_stops(host):
    docker(host, '{"debug": true}', [("debug", "true")])
    host.answers["docker:/docker.service"] = {"error": "connection refused"}
    assert host.finding("docker-daemon-config-invalid").explains[0] == "runtime-not-running"
    assert "runtime-not-running" not in host.rules()


def test_a_device_plugin_under_runc_is_named_with_no_setting(host):
    host.containerd(HANDLER).runs(nvidia=RUNTIME).pod("plugin", ["envvar"], toolkit="", has_gpu_devices=False)
    host.state["workloads"][0]["name"] = PLUGIN
    finding = host.finding("nvidia-not-default-runtime")
    assert (finding.severity, finding.edits) == ("warning", ()) and PLUGIN in finding.evidence


@pytest.mark.parametrize("differs", [{"toolkit": RUNTIME}, {"asks_by": []}, {"name": "default/web/main"}])
def test_a_handler_that_is_not_the_default_is_a_valid_design(host, differs):
    host.containerd(HANDLER).runs(nvidia=RUNTIME).pod("plugin", ["envvar"], toolkit="")
    host.state["workloads"][0].update({"name": PLUGIN, **differs})
    assert "nvidia-not-default-runtime" not in host.rules()


def test_a_default_that_was_written_but_not_loaded_is_named_and_left_alone(host):
    host.containerd(HANDLER + AS_DEFAULT).runs(nvidia=RUNTIME)
    finding = host.finding("runtime-restart-pending")
    assert (finding.severity, finding.edits) == ("warning", ())
    assert host.finding("runtime-restart-pending", default_runtime=True).edits
    assert "runtime-restart-pending" not in host.runs("nvidia", nvidia=RUNTIME).rules()


def test_docker_desktop_is_named(host):
    assert "docker-wrong-daemon" not in docker(host, WITH_NVIDIA, nvidia=RUNTIME).rules()
    host.program("/opt/docker-desktop/bin/com.docker.backend")
    assert "docker context use default" in host.finding("docker-wrong-daemon").remedy


def test_a_fault_is_not_called_fixed_if_its_rule_cannot_look_afterwards(host):
    rule, settings = "toolkit-config-differs", {"toolkit_config": {"disable-require": True}}
    plan = host.plan(**settings)
    assert rule in [finding.rule for finding in plan.findings if finding.edits]
    report = build.applied("host", plan, host.write(TOOLKIT_CONFIG, "[oops").plan(**settings))
    assert rule in [gap.rule for gap in report.not_checked]
    assert [finding.rule for finding in report.findings if finding.fix == "applied"] == []
