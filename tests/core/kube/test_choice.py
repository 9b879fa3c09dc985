"""Which cluster a command means."""

import os

import pytest

from gpunode.cli.cluster.options import choose
from gpunode.fleet.session import settings_from
from gpunode.kube import choice
from gpunode.kube.choice import Choice
from gpunode.kube.drain import Cluster
from gpunode.kube.nodes import ClusterError
from gpunode.onhost.collect import kube_tools
from tests.support.workstation import pointing_at, workstation

__all__ = ["workstation"]


def refusal(chosen):
    with pytest.raises(ClusterError) as caught:
        chosen.read()
    return str(caught.value)


@pytest.fixture
def in_a_pod(workstation, monkeypatch):
    choice.SERVICE_ACCOUNT.mkdir()
    (choice.SERVICE_ACCOUNT / "token").write_text("token")
    (choice.SERVICE_ACCOUNT / "namespace").write_text("ops\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "4")


def test_the_flag_then_the_variable_then_home_then_the_pod(workstation, in_a_pod, monkeypatch):
    flag, listed = (pointing_at(workstation.directory / str(n), f"https://localhost:{n}") for n in (1, 2))
    pointing_at(workstation.default, "https://localhost:3")
    monkeypatch.setenv("KUBECONFIG", str(listed))
    assert Choice(str(flag), None).read().address == "localhost:1"
    assert Choice(None, None).read().address == "localhost:2"
    monkeypatch.setenv("KUBECONFIG", "")
    assert Choice(None, None).read().address == "localhost:3"
    workstation.default.unlink()
    own = Choice(None, None).read()
    assert (own.address, own.namespace) == ("[::1]:4", "ops")
    assert "there is no kubeconfig" in refusal(Choice(None, "prod"))


def test_what_was_named_never_gives_way_to_something_else(workstation, monkeypatch):
    pointing_at(workstation.default, "https://localhost:3")
    assert "No such file" in refusal(Choice("absent", None))
    assert "its name is empty" in refusal(Choice("", None))
    assert "only $KUBECONFIG accepts a list" in refusal(Choice("a:b", None))
    monkeypatch.setenv("KUBECONFIG", "absent")
    assert "none of the files in $KUBECONFIG (absent) exists" in refusal(Choice(None, None))
    (workstation.directory / "bad").write_text("a: b: c")
    monkeypatch.setenv("KUBECONFIG", f"{workstation.default}:{workstation.directory}/bad")
    assert "bad is not valid YAML at line 1" in refusal(Choice(None, None))


def test_the_kubeconfig_of_k3s_is_offered_and_not_taken(workstation, monkeypatch):
    assert refusal(Choice(None, None)).endswith("does not exist. Name a kubeconfig with --kubeconfig FILE")
    pointing_at(workstation.k3s, "https://localhost:1")
    assert refusal(Choice(None, None)).endswith(
        f"this machine's k3s cluster, run `export KUBECONFIG={workstation.k3s}`"
    )
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert refusal(Choice(None, None)).endswith(f"run gpunode as root with --kubeconfig {workstation.k3s}")


def test_a_message_names_the_flag_or_the_setting(workstation, in_a_pod):
    file = str(pointing_at(workstation.default, "https://localhost:1", "dev"))
    assert refusal(Choice(None, "prod")).endswith(
        "no context named 'prod'. Check --context (the kubeconfig has dev)"
    )
    with pytest.raises(ClusterError, match="Check gpu_kube_context"):
        Cluster(file, "prod").nodes()
    workstation.default.write_text("")
    with pytest.raises(ClusterError, match="it is empty"):
        Cluster(file, None).nodes()


def test_a_name_that_one_file_defines_twice_is_refused(workstation):
    workstation.default.write_text("current-context: a\ncontexts: [{name: a, context: {}}, {name: a}]")
    assert "more than one context named 'a'" in refusal(Choice(None, None))


def test_the_inventory_names_the_cluster_unless_a_flag_does():
    prod = settings_from({"gpu_kubeconfig": "/prod", "gpu_kube_context": "admin"})
    hosts = {"a": prod, "b": settings_from({}), "c": prod}
    assert choose(None, None, hosts) == Choice("/prod", "admin", "gpu_kube_context")
    assert choose(None, "viewer", hosts) == Choice("/prod", "viewer", "--context")
    assert choose("/dev", None, hosts) == Choice("/dev", None)
    assert choose(None, None, {"b": hosts["b"]}) == Choice(None, None)
    with pytest.raises(ClusterError, match="c and d have different values for gpu_kubeconfig"):
        choose(None, None, {**hosts, "d": settings_from({"gpu_kubeconfig": "/dev"})})


def test_only_a_kubectl_that_is_k3s_reads_its_kubeconfig(workstation):
    def files(**environ):
        return {tool.name: tool.files for tool in kube_tools.tools(environ, str(workstation.home))}

    workstation.install("k3s", "helm")
    home, k3s = (
        [str(pointing_at(file, "https://localhost"))] for file in (workstation.default, workstation.k3s)
    )
    assert files() == {"kubectl": k3s, "k3s kubectl": k3s, "helm": home, "k3s itself": k3s}
    assert files(KUBECONFIG=home[0]) == {
        "kubectl": home,
        "k3s kubectl": home,
        "helm": home,
        "k3s itself": k3s,
    }
    (workstation.bin / "kubectl").unlink()
    workstation.install("kubectl")
    (workstation.directory / "rke2").mkdir()
    (workstation.directory / "rke2/kubectl").touch(mode=0o755)
    assert files()["kubectl"] == files()["RKE2's kubectl"] == home
    workstation.k3s.unlink()
    assert files()["k3s kubectl"] == home
