"""The rules about which cluster each tool reaches."""

import pytest

from gpunode.onhost.collect.kube_clusters import NO_KUBECONFIG
from gpunode.rules.cluster.model.tool_targets import ToolTarget, same_cluster
from gpunode.rules.cluster.model.view import ClusterView
from gpunode.rules.cluster_rule import Unchecked
from gpunode.rules.registry import cluster_rules

DIFFER, TOO_OLD, ANOTHER = "tools-reach-different-clusters", "api-server-too-old", "another-cluster-checked"
HERE = "https://127.0.0.1:6443"
K3S = {"files": ["/k3s.yaml"], "server": HERE, "authority": "a", "uid": "1", "version": "v1.27.3+k3s1"}
OTHER = {"files": ["/config"], "server": "https://other", "authority": "b", "uid": "2", "version": "v1.16.0"}
OLD = {**OTHER, "version": "v1.15.12"}
UNSET = {"error": NO_KUBECONFIG}
DOWN = {"uid": "", "version": "", "is_down": True, "error": "down"}


def target(tool, reaches, **more):
    program = "" if tool in ("gpunode", "k3s itself") else f"/bin/{tool}"
    return ToolTarget(
        **{"account": "me", "tool": tool, "program": program, "knows_shell": True, **reaches, **more}
    )


def k3s_server(helm, **more):
    return [target("kubectl", K3S, **more), target("helm", helm, **more), target("k3s itself", K3S, **more)]


def outcomes(rule, targets):
    view = ClusterView(None)
    view.tool_targets = targets
    return list(cluster_rules()[rule].check(view))


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ({"server": "https://gateway/k8s/c-1", "authority": "b"}, True),
        ({"server": "https://10.0.0.1:6443", "uid": "", "version": "v1.28.0"}, True),
        ({"server": "https://10.0.0.1:6443", **DOWN}, True),
        ({"host": "far", "uid": "2"}, False),
        ({"host": "far", "uid": "", "authority": "b"}, False),
        ({"host": "far", "uid": "", "authority": ""}, None),
        ({"uid": "", "authority": ""}, True),
        ({"uid": "", "server": f"{HERE}/k8s/c-2"}, False),
        ({"uid": "", "server": "https://gateway", "authority": "b"}, None),
        ({"uid": "", "server": "http://other", "authority": "", "version": "v1.30.0"}, False),
        ({"server": "http://other", "authority": "", **DOWN}, False),
    ],
)
def test_a_cluster_is_not_its_address(other, verdict):
    first, second = target("kubectl", K3S), target("helm", K3S, **other)
    assert same_cluster(first, second) is same_cluster(second, first) is verdict


@pytest.mark.parametrize(
    ("targets", "severity", "line"),
    [
        (k3s_server(OTHER), "error", "export KUBECONFIG=/k3s.yaml"),
        (k3s_server(UNSET), "warning", "export KUBECONFIG=/k3s.yaml"),
        (k3s_server({**OTHER, **DOWN}), "warning", "export KUBECONFIG=/k3s.yaml"),
        (k3s_server(OTHER, host="far", knows_shell=False), "warning", "export KUBECONFIG=/k3s.yaml"),
        (k3s_server(OTHER, under_sudo=True), "error", "sudo env KUBECONFIG=/k3s.yaml /bin/helm"),
        (k3s_server(OTHER, is_readable=False), "error", "sudo env KUBECONFIG=/k3s.yaml /bin/helm"),
        (
            k3s_server({**OTHER, "overrides": ["HELM_KUBECONTEXT"]}),
            "error",
            "unset HELM_KUBECONTEXT; export KUBECONFIG=/k3s.yaml",
        ),
        (
            [target("RKE2's kubectl", UNSET), target("k3s itself", K3S)],
            "warning",
            "export KUBECONFIG=/k3s.yaml",
        ),
        (
            [
                target("kubectl", OTHER),
                target("helm", OTHER),
                target("k3s kubectl", K3S),
                target("k3s itself", K3S),
            ],
            "warning",
            "export KUBECONFIG=/k3s.yaml",
        ),
    ],
)
def test_a_difference_ends_with_its_line(targets, severity, line):
    (fault,) = outcomes(DIFFER, targets)
    assert (fault.severity, fault.remedy.split("`")[1]) == (severity, line)


@pytest.mark.parametrize(
    "targets",
    [
        k3s_server({**K3S, "files": ["/copy"], "server": "https://10.0.0.1:6443"}),
        [target("kubectl", OTHER), target("helm", OTHER), target("k3s itself", K3S)],
        [target("kubectl", UNSET, is_script=True), target("helm", OTHER)],
        [target("gpunode", K3S, overrides=["--kubeconfig"]), target("kubectl", UNSET), target("helm", UNSET)],
    ],
)
def test_tools_that_agree_have_no_fault(targets):
    assert [outcomes(rule, targets) for rule in (DIFFER, TOO_OLD, ANOTHER)] == [[], [], []]


def test_a_file_that_cannot_be_read_is_no_pass():
    closed = {"files": ["/k3s.yaml"], "is_readable": False, "error": "Permission denied"}
    (gap,) = outcomes(
        DIFFER, [target("kubectl", closed), target("helm", OTHER), target("k3s itself", closed)]
    )
    assert isinstance(gap, Unchecked) and "Permission denied" in gap.reason


def test_an_old_server_is_left_for_a_newer_one():
    (fault,) = outcomes(TOO_OLD, k3s_server(OLD))
    assert "helm reaches https://other (v1.15.12" in fault.evidence
    assert (fault.severity, fault.remedy.split("`")[1]) == ("error", "export KUBECONFIG=/k3s.yaml")
    (fault,) = outcomes(TOO_OLD, [target("kubectl", OLD), target("helm", OLD)])
    assert fault.remedy.startswith("Switch to a cluster with Kubernetes 1.16")
    assert isinstance(*outcomes(TOO_OLD, k3s_server({**OTHER, **DOWN})), Unchecked)


def test_a_server_in_the_target_is_held_against_the_cluster_that_was_checked():
    far = target("k3s itself", K3S, host="far")
    assert outcomes(ANOTHER, [target("gpunode", K3S, server="https://far:6443"), far]) == []
    (fault,) = outcomes(ANOTHER, [target("gpunode", OTHER, server=HERE), far])
    assert "have the same address" in fault.evidence
    (fault,) = outcomes(ANOTHER, [target("gpunode", K3S, **DOWN), far])
    assert fault.remedy == "Set `server` in that kubeconfig to an address of far."
    assert isinstance(*outcomes(ANOTHER, [target("gpunode", UNSET), far]), Unchecked)


def test_a_flag_that_kubectl_knows_nothing_of_is_advice():
    own = target("gpunode", K3S, overrides=["--kubeconfig"])
    (fault,) = outcomes(ANOTHER, [own, target("kubectl", OTHER)])
    assert (fault.severity, fault.remedy.split("`")[1]) == ("advice", "export KUBECONFIG=/k3s.yaml")
