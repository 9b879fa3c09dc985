"""The founding case: on a k3s server, Helm reaches an old cluster that was left in ~/.kube/config."""

import json
import re

import pytest
from ruamel.yaml import YAML

from lab.cache.rootfs import LOGIN_USER
from lab.scenarios.cluster import CHART, K3S_KUBECONFIG
from tests.support.founding import User
from tests.support.kube.live_cluster import gpunode_in, helm_wrong_cluster
from tests.support.nodes import run
from tests.support.workstation import workstation

__all__ = ["helm_wrong_cluster", "workstation"]
pytestmark = [pytest.mark.lab, pytest.mark.conda]

SYMPTOM = 'no matches for kind "CustomResourceDefinition" in version "apiextensions.k8s.io/v1"'
RULES = ["api-server-too-old", "tools-reach-different-clusters"]


def about_tools(done):
    findings = [one for host in json.loads(done.stdout)["hosts"] for one in host["findings"]]
    return sorted((one for one in findings if one["rule"] in RULES), key=lambda one: one["rule"])


def lines_of(findings):
    return {one["remedy"].split("`")[1] for one in findings}


def test_the_symptom_the_finding_and_the_fix(helm_wrong_cluster, workstation, tmp_path):
    node = helm_wrong_cluster

    def kubeconfigs():
        listing = (
            f"stat -c '%n %a %y' /root/.kube/* {K3S_KUBECONFIG}; cat /root/.kube/config {K3S_KUBECONFIG}"
        )
        return node.exec("sh", "-c", listing, check=True).stdout

    assert node.name in node.exec("kubectl", "get", "nodes").stdout
    assert SYMPTOM in node.exec("helm", "install", "operator", CHART).stderr
    before = kubeconfigs()

    user = User(node, tmp_path)
    advice = user.deploy().finding("helm-uses-another-cluster")
    checked = user.type(advice.command("gpunode cluster check"))
    (line,) = re.findall(r"export KUBECONFIG=[^\s`]+", checked.finding("tools-reach-different-clusters").text)
    assert re.search(r"(?m)^  helm +cluster 2 .* v1\.13", checked.text)
    printed = user.type(["gpunode", "cluster", "values", "TARGET"])

    done = gpunode_in(node, "cluster", "check", "--json")
    reached = {one["tool"]: (one["cluster"], one["version"][:5]) for one in json.loads(done.stdout)["tools"]}
    old, new = (1, "v1.13"), (2, "v1.34")
    assert reached == {"gpunode": old, "helm": old, "kubectl": new, "k3s kubectl": new, "k3s itself": new}
    findings = about_tools(done)
    assert (done.returncode, [(one["rule"], one["severity"]) for one in findings]) == (
        2,
        [(rule, "error") for rule in RULES],
    )
    assert lines_of(findings) == {line}

    from_afar = run(
        "gpunode", "cluster", "check", node.inventory, "--json", "--kubeconfig", node.cluster.kubeconfig
    )
    document = json.loads(from_afar.stdout)
    numbers = {one["tool"]: one["cluster"] for one in document["tools"] if one["host"] == node.name}
    assert numbers == {"kubectl": 1, "k3s kubectl": 1, "helm": 2, "k3s itself": 1}
    assert lines_of(about_tools(from_afar)) == {line}

    sudo = {"SUDO_USER": LOGIN_USER, "SUDO_UID": "1000"}
    (with_sudo,) = lines_of(about_tools(gpunode_in(node, "cluster", "check", "@local", "--json", **sudo)))
    assert kubeconfigs() == before

    node.exec("sh", "-c", f"{line}; helm install operator {CHART}", check=True)
    assert node.exec("su", LOGIN_USER, "-c", f"{with_sudo} list -q", check=True).stdout == "operator\n"
    variable, _, value = line.removeprefix("export ").partition("=")
    assert about_tools(gpunode_in(node, "cluster", "check", "--json", **{variable: value})) == []

    values = YAML(typ="safe").load(printed.stdout)
    settings = {one["name"]: one["value"] for one in values["toolkit"]["env"]}
    assert {name: value for name, value in settings.items() if name.startswith("CONTAINERD_")} == {
        "CONTAINERD_CONFIG": "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
        "CONTAINERD_SOCKET": "/run/k3s/containerd/containerd.sock",
        "CONTAINERD_RUNTIME_CLASS": "nvidia",
        "CONTAINERD_SET_AS_DEFAULT": "false",
    }
