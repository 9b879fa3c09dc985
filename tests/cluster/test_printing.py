"""`cluster apply --print`, with the real kubectl in the place of a GitOps tool."""

import json
import shlex
import subprocess

import pytest

from gpunode.cluster.setup.plugin import PRESENT, REPLICAS
from gpunode.errors import HostError
from gpunode.fleet.session import Session
from gpunode.rules.cluster.model.view import ClusterView
from lab.cache.kubernetes import kubernetes_programs
from tests.support.hosts import TOOLKIT_CONFIG
from tests.support.kube.applying import (
    CLASSES,
    HELM,
    MIRROR,
    SET,
    add_host,
    apply,
    fleet,
    other_plugin,
    stored,
)
from tests.support.kube.cluster_setup import MOUNTS_ONLY, documented, load, load_all

__all__ = ["fleet"]
pytestmark = pytest.mark.conda


def printed(fleet, *options):
    assert apply(fleet, *options, "--print") == 0, fleet.said
    return fleet.out


def kubectl(fleet, *arguments, text=""):
    options = [f"--kubeconfig={fleet.server.kubeconfig}", f"--cache-dir={fleet.directory / 'kubectl'}"]
    command = [kubernetes_programs() / "kubectl", *options, *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def names(text):
    return [f"{one['kind']} {one['metadata']['name']}" for one in load_all(text)]


@pytest.mark.parametrize(
    ("how", "owner"),
    [
        ((), "the field manager kubectl-client-side-apply"),
        (("--server-side", "--field-manager=kustomize-controller"), "Flux"),
    ],
)
def test_the_text_is_the_same_before_and_after_it_is_applied(fleet, how, owner):
    add_host(fleet, "other")
    fleet.slice(gpu=4)
    rules = [
        {**rule, "verbs": sorted({"get", "list"} & {*rule["verbs"]})} for rule in load(documented("RBAC"))
    ]
    fleet.kubeconfig, before = fleet.server.limited_kubeconfig(rules), stored(fleet)
    text = printed(fleet, "inventory", "--time-slicing", 2, "--image", MIRROR)
    commands = [shlex.split(line.strip(" `")) for line in fleet.said.splitlines() if "`kubectl" in line]
    assert stored(fleet) == before
    assert names(text) == [
        "RuntimeClass nvidia",
        "ConfigMap nvidia-device-plugin",
        "DaemonSet nvidia-device-plugin-time-slicing-4",
        "DaemonSet nvidia-device-plugin",
    ]
    assert all(set(one["metadata"]) <= {"name", "namespace", "labels"} for one in load_all(text))

    kubectl(fleet, "apply", *how, "-f", "-", text=text)
    assert printed(fleet, "inventory", "--time-slicing", 2, "--image", MIRROR) == text
    for command in commands:
        assert f"--kubeconfig={fleet.kubeconfig}" in command
        kubectl(fleet, *command[1:], f"--kubeconfig={fleet.server.kubeconfig}")  # That one may only read.
    assert fleet.server.node("gpu")["metadata"]["labels"].items() >= {(PRESENT, "true"), (REPLICAS, "4")}
    for options in [("inventory",), ("inventory", "--limit", "other"), ()]:
        assert printed(fleet, *options) == text
        assert "kubectl label" not in fleet.said
    assert json.loads(printed(fleet, "--json"))["manifests"] == load_all(text)

    before = stored(fleet)
    assert apply(fleet, "inventory", "--device-plugin", "-y") == 0, fleet.said
    assert f"{owner} applies it from printed manifests, and it is up to date" in fleet.said
    assert apply(fleet, "inventory", "--time-slicing", 3, "-y") == 2
    assert "out of date. Run this command with --print" in fleet.said
    assert stored(fleet) == before


def test_a_node_is_labelled_only_once_git_has_applied_its_daemon_set(fleet):
    kubectl(fleet, "apply", "-f", "-", text=printed(fleet, "inventory", "--device-plugin"))
    fleet.slice(gpu=4)
    before = stored(fleet)
    assert (apply(fleet, "inventory", "-y"), stored(fleet)) == (2, before)
    kubectl(fleet, "apply", "-f", "-", text=printed(fleet, "inventory"))
    assert apply(fleet, "inventory", "-y") == 0, fleet.said
    assert fleet.server.node("gpu")["metadata"]["labels"][REPLICAS] == "4"


def test_what_gpunode_applied_is_printed_whole_and_left_to_who_adopts_it(fleet):
    fresh = printed(fleet, "inventory", "--time-slicing", 2)
    assert apply(fleet, "inventory", "--time-slicing", 2, "-y") == 0
    assert printed(fleet, "inventory") == fresh
    fleet.server.request("PATCH", SET, {"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "x"}}})
    before = stored(fleet)
    assert (apply(fleet, "--time-slicing", 3, "-y"), stored(fleet)) == (2, before)
    assert "Argo CD applies it" in fleet.said


def test_a_runtime_class_of_someone_elses_is_not_printed(fleet):
    fleet.server.request("POST", CLASSES, {"metadata": {"name": "nvidia", **HELM}, "handler": "nvidia"})
    assert "RuntimeClass nvidia" not in names(printed(fleet, "inventory", "--device-plugin"))
    assert (apply(fleet, "inventory", "--print"), fleet.out) == (2, "")
    assert "would own no object" in fleet.said


@pytest.mark.parametrize(
    "spoil", [other_plugin, lambda fleet: add_host(fleet, "other").write(TOOLKIT_CONFIG, MOUNTS_ONLY)]
)
def test_a_part_is_never_printed_for_the_whole(fleet, spoil):
    spoil(fleet)
    assert (apply(fleet, "inventory", "--device-plugin", "--print"), fleet.out) == (2, "")
    assert "would not be complete" in fleet.said


def test_a_host_that_cannot_be_read_leaves_stdout_empty(fleet, monkeypatch):
    def examine(session):
        raise HostError("no route to the host")

    monkeypatch.setattr(Session, "examine", examine)
    assert (apply(fleet, "inventory", "--print"), fleet.out) == (1, "")
    assert "[gpu] No route to the host" in fleet.said


def test_under_the_operator_it_points_to_the_values(fleet, monkeypatch):
    listed, policies = ClusterView.listed, [{"metadata": {"name": "cluster-policy"}, "spec": {}}]
    monkeypatch.setattr(
        ClusterView,
        "listed",
        lambda view, name: policies if name == "clusterpolicies" else listed(view, name),
    )
    assert (apply(fleet, "inventory", "--device-plugin", "--print"), fleet.out) == (2, "")
    assert "GPU Operator sets up this cluster. Run `gpunode cluster values`" in fleet.said
