"""The chart under the real Helm, and the watch's alerts under the real promtool."""

import base64
import json
import re
import subprocess

import pytest
import yaml

from gpunode.cli.watch import watch
from gpunode.onhost.containers.gpu_grants import WATCH_VARIABLE
from gpunode.resources import own_version
from gpunode.rules.cluster.model.gpu_node import CLOUD_LABELS, PRESENT_LABELS
from gpunode.watch.host import read_settings
from lab.cache.kubernetes import kubernetes_programs
from lab.cache.prometheus import promtool_binary
from tests.support.history import failing
from tests.support.hosts import Host
from tests.support.project import PROJECT
from tests.support.watching import DRIFT, drift, healthy, watch_on

pytestmark = [pytest.mark.lab, pytest.mark.conda]

CHART = PROJECT / "charts/gpunode"
REPAIR = {"rules": ["runtime-not-registered"]}
TO_CHECK = {"nodes/status get", "nodes/status patch", "events create"}
TO_REPAIR = {"leases get", "leases create", "leases patch", "nodes list"}
TO_DRAIN = {"nodes get", "nodes patch", "pods list", "pods/eviction create"}
EVERYTHING = {
    "repair": REPAIR,
    "startupTaint": "example.com/unverified",
    "settings": {"gpu_count": 8, "gpu_proxy": "http://me:hunter2@proxy.example.com"},
    "settingsSecret": "mine",
    "runtimeClass": {"handler": "runc"},
    "metrics": {"address": "::1", "port": 9000},
    "nodeSelector": {"pool": "gpu"},
    "podLabels": {"team": "ml"},
    "heartbeatSeconds": 604800,
}


def helm(*words, **values):
    command = [kubernetes_programs() / "helm", *words, CHART, "--values=-"]
    given = json.dumps({"image": {"repository": "example.com/gpunode"}, **values})
    return subprocess.run(command, input=given, capture_output=True, text=True)


def rendered(*flags, **values):
    done = helm("template", "gpunode", *flags, **values)
    assert done.returncode == 0, done.stderr
    return [one for one in yaml.safe_load_all(done.stdout) if one]


def pod_in(objects):
    return next(one for one in objects if one["kind"] == "DaemonSet")["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_it_passes_lint_and_gives_the_watch_options_that_it_has(values):
    done = helm("lint", "--strict", **values)
    assert done.returncode == 0, done.stdout
    (container,) = pod_in(rendered(**values))["containers"]
    assert container["image"] == f"example.com/gpunode:{own_version()}"
    assert WATCH_VARIABLE in [variable["name"] for variable in container["env"]]
    words = [word.replace("$(NODE_ADDRESS)", "fd00::1") for word in container["args"]]
    options = watch.make_context("watch", words).params
    assert options["listen"] == (("::1", 9000) if values else ("fd00::1", 9835))
    assert (bool(options["repair"]), bool(options["taint"])) == (bool(values), bool(values))


@pytest.mark.parametrize(
    ("values", "more"),
    [
        ({"settings": {"gpu_allow": "disrupt"}}, set()),
        ({"startupTaint": "a"}, {"nodes patch"}),
        ({"repair": REPAIR}, TO_REPAIR),
        ({"repair": REPAIR, "settings": {"gpu_allow": ["disrupt"], "gpu_drain": False}}, TO_REPAIR),
        ({"repair": REPAIR, "settings": {"gpu_allow": ["disrupt"]}}, TO_REPAIR | TO_DRAIN),
    ],
)
def test_it_grants_only_what_the_values_need(values, more):
    rules = [rule for one in rendered(**values) for rule in one.get("rules", [])]
    granted = {
        f"{resource} {verb}" for rule in rules for resource in rule["resources"] for verb in rule["verbs"]
    }
    assert granted == TO_CHECK | more


def test_settings_are_in_a_secret_alone(tmp_path):
    objects = rendered(**EVERYTHING)
    assert "hunter2" not in json.dumps(objects)
    (secret,) = [one for one in objects if one["kind"] == "Secret"]
    (file := tmp_path / "settings.json").write_bytes(base64.b64decode(secret["data"]["settings.json"]))
    assert read_settings([file]).count == 8 and "hunter2" in file.read_text()


def test_it_knows_a_gpu_node_by_the_labels_that_cluster_check_does():
    required = pod_in(rendered())["affinity"]["nodeAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]
    keys = {term["matchExpressions"][0]["key"] for term in required["nodeSelectorTerms"]}
    assert keys >= {*PRESENT_LABELS, *CLOUD_LABELS}


@pytest.mark.parametrize(("name", "count"), [("system-node-critical", 1), ("mine", 0), ("", 0)])
def test_a_system_priority_class_comes_with_the_quota_that_gke_wants(name, count):
    quotas = [one["spec"] for one in rendered(priorityClassName=name) if one["kind"] == "ResourceQuota"]
    assert [quota["scopeSelector"]["matchExpressions"][0]["values"] for quota in quotas] == [[name]] * count


def test_an_old_cluster_gets_no_policy():
    kinds = [{one["kind"] for one in rendered(f"--kube-version={v}")} for v in ("1.29.9", "v1.30.1-eks-1")]
    assert ["ValidatingAdmissionPolicy" in one for one in kinds] == [False, True]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "build the repository's Containerfile"),
        ({"repiar": REPAIR}, "repiar"),
        ({"repair": {"rules": ["all"]}}, "/repair/rules/0"),
        ({"startupTaint": "a:NoSchedule"}, "/startupTaint"),
        ({"settings": {"count": 8}}, "count"),
        ({"settings": {"gpu_kubeconfig": "x"}}, "uses its own account"),
    ],
)
def test_bad_values_are_refused(values, cause):
    done = helm("template", "gpunode", **values)
    assert done.returncode and cause in done.stderr


def test_the_example_alerts_fire_on_a_watchs_metrics(tmp_path):
    def firing(watch):
        watch.turn()
        lines = re.findall(r"(?m)^(gpunode_.*) (\d+)$", watch.metrics)
        # promtool's clock starts at 0.
        series = [
            {"series": name, "values": "0+60x30" if "timestamp" in name else f"{value}+0x30"}
            for name, value in lines
        ]
        asked = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "30m"}
        test = {"interval": "1m", "input_series": series, "promql_expr_test": [asked]}
        file = tmp_path / "test.json"
        file.write_text(
            json.dumps({"rule_files": [str(PROJECT / "examples/watch/alerts.yml")], "tests": [test]})
        )
        done = subprocess.run([promtool_binary(), "test", "rules", file], capture_output=True, text=True)
        return set(re.findall(r'alertname="(\w+)"', done.stdout + done.stderr))

    host = healthy(Host(tmp_path / "host"))
    assert firing(watch_on(host, repair=[DRIFT])) == set()
    assert firing(watch_on(host, count="many")) == {"GpuNodeNotWatched"}
    drift(host)
    with failing():
        assert firing(watch_on(host, repair=[DRIFT])) == {"GpuNodeHasError", "GpuNodeRepairNeedsAPerson"}
