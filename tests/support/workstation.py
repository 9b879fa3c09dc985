"""A machine whose kubeconfigs and Kubernetes tools are all in a temporary directory."""

import json
import os
import shutil

import pytest

from gpunode.kube import choice
from gpunode.onhost.collect import kube_tools


class Workstation:
    def __init__(self, directory):
        self.directory, self.home, self.bin = directory, directory / "home", directory / "bin"
        self.default, self.k3s, self.rke2 = (
            self.home / ".kube/config",
            directory / "k3s.yaml",
            directory / "rke2.yaml",
        )
        self.default.parent.mkdir(parents=True)
        self.bin.mkdir()

    def install(self, *programs):
        """They are only looked at. With k3s, kubectl is a link to it."""
        for name in programs:
            (self.bin / name).touch(mode=0o755)
        if "k3s" in programs and "kubectl" not in programs:
            (self.bin / "kubectl").symlink_to("k3s")


@pytest.fixture
def workstation(tmp_path, monkeypatch):
    machine, which = Workstation(tmp_path), shutil.which
    for name in list(os.environ):
        if name.startswith(("KUBE", "HELM_", "SUDO_", "POD_NAMESPACE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(machine.home))
    monkeypatch.setattr(kube_tools, "locate", lambda name, environ: which(name, path=machine.bin))
    monkeypatch.setattr(kube_tools, "RKE2_PROGRAMS", str(tmp_path / "rke2"))
    monkeypatch.setattr(
        kube_tools, "SERVER_KUBECONFIGS", {"k3s": str(machine.k3s), "RKE2": str(machine.rke2)}
    )
    monkeypatch.setattr(choice, "SERVICE_ACCOUNT", tmp_path / "serviceaccount")
    return machine


def write_kubeconfig(file, current=None, contexts=None, clusters=None, users=None):
    sections = {"context": contexts, "cluster": clusters, "user": users}
    lists = {
        f"{kind}s": [{"name": name, kind: body} for name, body in (entries or {}).items()]
        for kind, entries in sections.items()
    }
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": current, **lists}))
    return file


def pointing_at(file, server, name="only", user=None, **cluster):
    contexts = {name: {"cluster": name, "user": name}}
    return write_kubeconfig(file, name, contexts, {name: {"server": server, **cluster}}, {name: user or {}})
