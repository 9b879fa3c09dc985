"""An engine that is not there gets no file, and one that is used for GPUs is not passed over."""

import os

import pytest

from gpunode.onhost.containers import podman_use
from gpunode.onhost.system.tree import Tree
from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME, TOOLKIT_CONFIG
from tests.support.software.docker import DAEMON_JSON
from tests.support.software.k3s_templates import CONFIG

NOT_FOUND = "runtime-not-found"
SNAP_UNIT = "/etc/systemd/system/snap.docker.dockerd.service"
DATABASE = "/var/lib/containers/storage/db.sql"


@pytest.fixture
def tree(tree):
    return tree.program(RUNTIME).write(TOOLKIT_CONFIG, "disable-require = false\n")


@pytest.mark.parametrize("trace", [SNAP_UNIT, "/var/snap/docker/current/config/daemon.json"])
@pytest.mark.parametrize("runtimes", ["docker", "kind", None])
def test_a_tree_with_only_dockers_snap_gets_the_snaps_advice_alone(tree, trace, runtimes):
    tree.write(trace, "[Service]\nExecStart=/usr/bin/snap run docker.dockerd\n").write(DAEMON_JSON, "{}")
    plan = tree.plan(**{"runtimes": runtimes} if runtimes else {})
    assert [(found.rule, found.severity) for found in plan.findings] == [("docker-wrong-daemon", "advice")]
    assert plan.is_empty
    for path in (RUNTIME, TOOLKIT_CONFIG):
        tree.path(path).unlink()
    assert tree.plan(**{"runtimes": runtimes} if runtimes else {}).findings == plan.findings


@pytest.mark.parametrize("name", ["containerd", "docker", "crio", "podman", "k3s", "rke2", "k0s", "microk8s"])
def test_an_image_without_the_named_engine_gets_no_file(tree, name):
    plan = tree.program("/usr/bin/env").plan(runtimes=name, default_runtime=True)
    assert [finding.rule for finding in plan.findings] == [NOT_FOUND] and plan.is_empty


@pytest.mark.parametrize("name", ["containerd", "rke2"])
def test_a_tree_of_k3s_is_not_given_the_files_of_another_engine(tree, name):
    plan = tree.write(CONFIG, "").plan(runtimes=name, default_runtime=True)
    assert [finding.rule for finding in plan.findings] == [NOT_FOUND] and plan.is_empty


def test_the_engines_program_or_a_tree_of_mere_configuration_is_enough(tree):
    assert CONTAINERD_CONFIG in tree.plan(runtimes="containerd").files
    tree.program("/usr/bin/env").program("/usr/local/bin/containerd")
    assert CONTAINERD_CONFIG in tree.plan(runtimes="containerd").files


@pytest.mark.parametrize(
    ("path", "content", "use"),
    [
        ("/etc/containers/systemd/llm.container", "AddDevice=nvidia.com/gpu=0\n", "gpus"),
        (DATABASE, '\0{"CDIDevices":["nvidia.com/gpu=all"]}\0', "gpus"),
        (DATABASE, "ceph", "other"),
        ("/run/user/1000/libpod/tmp/alive", "", "other"),
        ("/var/lib/containers/storage/overlay/x", "nvidia.com/gpu", ""),  # CRI-O shares that directory.
    ],
)
def test_podmans_own_records_show_what_it_is_used_for(tree, path, content, use):
    assert podman_use.collect(Tree(str(tree.write(path, content).root))) == use


def test_a_pipe_among_podmans_records_does_not_block(tree):
    tree.path(DATABASE).parent.mkdir(parents=True)
    os.mkfifo(tree.path(DATABASE))
    assert podman_use.collect(Tree(str(tree.root))) == "other"


@pytest.mark.parametrize(
    ("use", "is_checked", "is_doubted"), [("gpus", True, False), ("other", False, True), ("", False, False)]
)
def test_podman_beside_a_kubelets_engine(host, use, is_checked, is_doubted):
    host.containerd().program("/usr/bin/podman")._service("kubelet", "/usr/bin/kubelet", "", "")
    host.state["gpu_containers"]["podman_use"] = use
    plan = host.plan()
    assert ("cdi-spec-missing" in {finding.rule for finding in plan.findings}) == is_checked
    assert any("Podman shows no sign of GPU" in skipped.reason for skipped in plan.not_checked) == is_doubted
