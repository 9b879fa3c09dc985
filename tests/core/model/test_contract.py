"""What every engine must do on a tree of files. `nodes/engines/test_contract.py` asks it of a live node."""

from typing import get_args

import pytest

from gpunode.model.settings import Runtime
from tests.support.hosts import RUNTIME
from tests.support.software import cdi

TREES = {
    "k3s": {"/etc/rancher/k3s/config.yaml": ""},
    "rke2": {"/etc/rancher/rke2/config.yaml": ""},
    "containerd": {"/etc/containerd/config.toml": "version = 2\n"},
    "docker": {"/etc/docker/daemon.json": "{}\n"},
    "crio": {"/etc/crio/crio.conf": ""},
    "podman": {"/usr/bin/podman": "", "/etc/cdi/nvidia.yaml": cdi.spec(), "/etc/cdi/old.yaml": cdi.spec()},
    "k0s": {"/etc/k0s/containerd.toml": "# k0s_managed=true\nversion = 3\n"},
    "microk8s": {"/var/snap/microk8s/current/args/containerd-template.toml": "version = 2\n"},
}
TREES["kind"] = TREES["docker"]
TOOLKIT = "/etc/nvidia-container-runtime/config.toml"


def fill(tree, *runtimes):
    tree.program(RUNTIME).write(TOOLKIT, "accept-nvidia-visible-devices-as-volume-mounts = true\n")
    for runtime in runtimes:
        for path, text in TREES[runtime].items():
            tree.write(path, text, 0o755 if "/bin/" in path else 0o644)
    return tree.contents()


@pytest.mark.parametrize("runtime", get_args(Runtime))
def test_the_contract(tree, runtime):
    original = fill(tree, runtime)
    settings = {"runtimes": "kind"} if runtime == "kind" else {"default_runtime": True}
    plan = tree.plan(**settings)
    assert [engine.name for engine in plan.host.engines] == ["docker" if runtime == "kind" else runtime]
    assert plan.files and not plan.restarts and tree.contents() == original

    report = tree.apply(**settings)
    assert (report.status, {check.result for check in report.verification}) == ("changed", {"not-checked"})
    (engine,) = tree.plan(**settings).host.engines
    assert engine.default_handler == ("" if runtime == "podman" else "nvidia")

    repaired = tree.contents()
    assert (tree.apply(**settings).status, tree.contents()) == ("healthy", repaired)
    assert (tree.revert().status, tree.contents()) == ("changed", original)


@pytest.mark.parametrize("runtime", [name for name in get_args(Runtime) if name != "podman"])
def test_a_tree_with_no_toolkit_does_not_get_nvidia_as_its_default(tree, runtime):
    fill(tree, runtime)
    tree.path(RUNTIME).unlink()
    settings = {"runtimes": "kind"} if runtime == "kind" else {"default_runtime": True}
    report = tree.apply(**settings)
    assert report.status == "errors"
    reasons = [finding.blocked_reason or "" for finding in report.findings]
    assert any("Install the toolkit in the tree first" in reason for reason in reasons)
    assert not any("nvidia" in engine.default_handler for engine in tree.plan().host.engines)


def test_several_engines_change_in_one_run_and_come_back_in_one(tree):
    runtimes = ["k3s", "containerd", "docker", "crio", "k0s", "microk8s"]
    original = fill(tree, *runtimes)
    assert tree.apply(default_runtime=True).status == "changed"
    defaults = [(engine.name, engine.default_handler) for engine in tree.plan().host.engines]
    assert defaults == [(name, "nvidia") for name in runtimes]
    assert (tree.revert().status, tree.contents()) == ("changed", original)
