"""The kubeconfig that Helm would read on a k3s server, beside the server's own."""

import pytest

from gpunode.onhost.collect import kube_tools
from gpunode.onhost.system.tree import Tree

RULE = "helm-uses-another-cluster"


def kubeconfig(authority):
    return f"clusters:\n- cluster:\n    server: https://127.0.0.1:6443\n    {authority}\n"


@pytest.mark.parametrize(
    ("authority", "is_stray"),
    [
        ("certificate-authority-data: T2xk", True),
        ("insecure-skip-tls-verify: true", True),
        ("certificate-authority-data: TmV3", False),
        ("certificate-authority: /etc/ca.crt", False),
    ],
)
def test_only_another_clusters_file_is_named(host, tmp_path, monkeypatch, authority, is_stray):
    own, helms = tmp_path / "k3s.yaml", tmp_path / "config"
    own.write_text(kubeconfig("certificate-authority-data: TmV3"))
    helms.write_text(kubeconfig(authority))
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setattr(kube_tools, "SERVER_KUBECONFIGS", {"k3s": str(own)})
    monkeypatch.setattr(kube_tools, "locate", lambda *_: "/usr/bin/helm")
    monkeypatch.setattr(kube_tools, "kubeconfigs", lambda *_: [str(helms)])
    host.k3s().state["stray_kubeconfigs"] = kube_tools.stray_kubeconfigs(Tree())
    assert (RULE in host.rules()) == is_stray
    assert not is_stray or f"KUBECONFIG={own}" in host.finding(RULE).remedy
