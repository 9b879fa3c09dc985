"""Real kubelets with no sshd, repaired through `@kubernetes/`."""

import json
import signal

import pytest

from lab import workloads
from lab.commands import wait_until
from tests.support.faults import FAULTY_DAEMON, LAST_WORDS
from tests.support.kube.cluster import cordon_state
from tests.support.kube.through_pods import (
    documented_kubeconfig,
    gpunode,
    own_classes,
    sh,
    shells,
    started,
    target,
)
from tests.support.nodes import eventually, rules, run

pytestmark = [pytest.mark.lab, pytest.mark.conda]

CONFIG = "/etc/containerd/config.toml"
READING = ("gpunode-shell", "gpunode-nodes")
OURS, FREE = (True, True), (False, False)


def containerd_pid(node):
    return sh(node, "systemctl show -p MainPID --value containerd")


def is_changed(node):
    return "nvidia" in sh(node, f"cat {CONFIG}")


def runs_of(node):
    return json.loads(sh(node, "cat /var/lib/gpunode/journal.json"))["runs"]


def run_gpu_pod(node, name):
    pod = workloads.pod(name, "nvidia-smi", "-L", gpus=0, runtime_class="nvidia")
    pod["spec"]["nodeName"] = node.cluster.node_name
    pod["spec"]["containers"][0]["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    node.cluster.create(pod)
    return node.cluster.logs(node.cluster.wait_for_pod(name, "Succeeded", "Failed"))


def make_restart_stop_pods(node):
    sh(node, "mkdir /etc/systemd/system/containerd.service.d; cd /etc/systemd/system/containerd.service.d")
    text = "[Service]\nKillMode=mixed\n"
    node.exec("tee", "/etc/systemd/system/containerd.service.d/kill.conf", input=text, check=True)
    sh(node, "systemctl daemon-reload; systemctl restart containerd")


def test_pyinfra_repairs_the_nodes_of_a_selector_with_the_documented_rbac(cluster_no_ssh, monkeypatch):
    cluster, nodes = cluster_no_ssh.cluster, cluster_no_ssh.nodes
    monkeypatch.setenv("KUBECONFIG", documented_kubeconfig(cluster, *READING))
    pids = list(map(containerd_pid, nodes))
    selector = "@kubernetes/nvidia.com/gpu.present=true+kubernetes.io/os=linux"
    done = run("pyinfra", selector, "deploys/gpu_node.py", "-y", "--sudo", input="")
    assert done.returncode == 0, done.stderr
    assert f"Wave 2: {target(nodes[1])}" in done.stderr
    assert "Test containers got their GPUs on 2 hosts." in done.stderr and "gpunode-shell" not in done.stderr
    assert not shells(cluster)
    cluster.create(workloads.RUNTIME_CLASS)
    for node, pid in zip(nodes, pids, strict=True):
        assert containerd_pid(node) != pid and len(runs_of(node)) == 1
        assert run_gpu_pod(node, node.name).count("(UUID: GPU-") == 2


@pytest.mark.extended
def test_every_command_works_and_a_revert_restores_the_bytes(cluster_no_ssh, tmp_path):
    node, inventory = cluster_no_ssh, cluster_no_ssh.inventory
    only, before = ("--limit", target(node)), sh(node, f"cat {CONFIG}")
    status, (report,) = gpunode("doctor", inventory, *only)
    assert (status, rules(report)) == (2, ["runtime-not-registered"])
    assert gpunode("snapshot", inventory, *only, "-o", tmp_path / "saved")[0] == 0
    assert "gpunode-shell" not in "".join(file.read_text() for file in (tmp_path / "saved").iterdir())
    assert gpunode("plan", inventory, *only, "--out", tmp_path / "plan")[0] == 2
    assert gpunode("apply", inventory, *only, "-y", "--plan", tmp_path / "plan")[0] == 0
    assert gpunode("verify", inventory, *only)[0] == 0
    assert CONFIG in run("gpunode", "history", inventory, *only).stdout
    assert gpunode("revert", inventory, *only, "-y")[0] == 0
    assert sh(node, f"cat {CONFIG}") == before and not shells(node.cluster)
    assert gpunode("apply", inventory, *only, "-y")[0] == 0
    status, (report,) = gpunode("uninstall", inventory, *only, "-y")
    assert (status, sh(node, f"cat {CONFIG}")) == (0, before) and not shells(node.cluster), report
    assert sh(node, "find /run /var/lib -maxdepth 1 -name 'gpunode*' ! -name gpunode-lab") == ""


@pytest.mark.extended
def test_the_aks_case_is_cured_and_the_plan_says_that_it_will_not_last(aks_no_ssh):
    status, (report,) = gpunode("apply", aks_no_ssh.inventory, "-y")
    assert (status, report["status"]) == (0, "changed")
    assert any("will not last: AKS replaces this Node" in notice for notice in report["notices"])
    trainer = aks_no_ssh.cluster.wait_for_pod("trainer")
    assert "(UUID: GPU-" in aks_no_ssh.cluster.exec(trainer, "nvidia-smi", "-L").stdout
    status, (report,) = gpunode("plan", aks_no_ssh.inventory)
    assert (status, report["notices"]) == (0, [])


@pytest.mark.extended
def test_a_drain_passes_the_pod_and_a_restart_that_kills_it_loses_nothing(cluster_no_ssh, monkeypatch):
    node, other = cluster_no_ssh.nodes
    cluster = node.cluster
    make_restart_stop_pods(node)
    cluster.set_cordon(other.cluster.node_name, True)
    cluster.create(workloads.deployment("web", gpus=0))
    web = cluster.wait_for_pod("web")["metadata"]["name"]
    cluster.set_cordon(other.cluster.node_name, False)
    monkeypatch.setenv("KUBECONFIG", documented_kubeconfig(cluster, *READING, "gpunode-drain"))

    pid = containerd_pid(node)
    with started("gpunode", "apply", target(node), "-y", "--json", allow="disrupt") as controller:
        assert wait_until(lambda: containerd_pid(node) != pid, seconds=90)
        assert cordon_state(cluster, cluster.node_name) == OURS
        (report,) = json.loads(controller.stdout.read())["hosts"]
    assert (controller.returncode, report["status"]) == (0, "changed"), report
    assert [one["workloads"] for one in report["disruptions"]] == [[f"default/{web}/main"]]
    assert cluster.wait_for_pod("web")["spec"]["nodeName"] == other.cluster.node_name
    assert cordon_state(cluster, cluster.node_name) == FREE
    assert len(runs_of(node)) == 1 and not shells(cluster)


@pytest.mark.extended
def test_a_rollback_is_reported_as_one_and_stops_the_other_node(cluster_no_ssh):
    node, other = cluster_no_ssh.nodes
    sh(node, "mkdir /usr/lib/gpunode-lab/real; mv /usr/bin/containerd /usr/lib/gpunode-lab/real")
    node.exec("install", "/dev/stdin", "/usr/bin/containerd", input=FAULTY_DAEMON, check=True)
    sh(node, "echo refuses >/etc/gpunode-lab/daemon-fault; systemctl restart containerd")
    status, (first, second) = gpunode("apply", node.inventory, "-y")
    assert (status, first["outcome"], second["status"]) == (1, "rolled-back", "not-attempted")
    assert LAST_WORDS in first["message"]
    assert not (is_changed(node) or is_changed(other) or shells(node.cluster))


@pytest.mark.extended
def test_a_runtime_class_on_runc_gets_past_a_broken_default_runtime(cluster_no_ssh, monkeypatch):
    node, cluster = cluster_no_ssh, cluster_no_ssh.cluster
    monkeypatch.setenv("KUBECONFIG", documented_kubeconfig(cluster, *READING))
    assert gpunode("apply", target(node), "-y", default_runtime=True)[0] == 0
    sh(node, "mv /usr/bin/nvidia-container-runtime /usr/local/bin")

    status, (report,) = gpunode("doctor", target(node))
    assert status == 1 and "/usr/bin/nvidia-container-runtime" in report["message"]
    assert "`list` on `runtimeclasses`" in report["message"] and "gpu_pod_runtime_class" in report["message"]

    monkeypatch.setenv("KUBECONFIG", documented_kubeconfig(cluster, *READING, "gpunode-broken-runtime"))
    assert rules(gpunode("doctor", target(node))[1][0]) == ["runtime-binary-missing"]
    status, (report,) = gpunode("apply", target(node), "-y")
    assert status == 0 and "runtime-binary-missing" in [finding["rule"] for finding in report["findings"]]
    assert not shells(cluster) and not own_classes(cluster)
    cluster.create(workloads.pod("plain", "true", gpus=0))
    cluster.wait_for_pod("plain", "Succeeded")
    assert gpunode("verify", target(node))[0] == 0


@pytest.mark.extended
def test_a_default_runtime_that_hangs_is_passed_and_reported(cluster_no_ssh):
    node, only = cluster_no_ssh, ("--limit", target(cluster_no_ssh))
    assert gpunode("apply", node.inventory, *only, "-y", default_runtime=True)[0] == 0
    hanging = '#!/bin/sh\ncase "$*" in *--version*) exit 0;; esac\nexec sleep 400\n'
    node.exec("install", "/dev/stdin", "/usr/bin/nvidia-container-runtime", input=hanging, check=True)
    status, (report,) = gpunode("doctor", node.inventory, *only)
    assert (status, rules(report)) == (2, ["default-runtime-broken"])
    assert not shells(node.cluster) and not own_classes(node.cluster)


@pytest.mark.extended
def test_a_node_whose_containerd_is_down_needs_ssh(cluster_no_ssh):
    sh(cluster_no_ssh, "systemctl stop containerd")
    status, (report,) = gpunode("doctor", cluster_no_ssh.inventory, "--limit", target(cluster_no_ssh))
    assert status == 1 and "container runtime" in report["message"] and "Only SSH" in report["message"]
    assert "RuntimeClass" not in report["message"] and not shells(cluster_no_ssh.cluster)


@pytest.mark.extended
def test_a_killed_controller_leaves_a_whole_change_no_lock_and_a_pod_that_ends(cluster_no_ssh, monkeypatch):
    node, cluster = cluster_no_ssh, cluster_no_ssh.cluster
    monkeypatch.setenv("KUBECONFIG", str(node.kubeconfig))
    make_restart_stop_pods(node)
    cluster.create(workloads.deployment("web", gpus=0))
    cluster.kubectl("scale", "deployment/web", "--replicas=4")
    cluster.wait_for("a pod to drain", lambda: "/main" in str(gpunode("plan", target(node))))
    with started("gpunode", "apply", target(node), "-y", allow="disrupt") as controller:
        assert wait_until(lambda: is_changed(node), seconds=90)
        controller.kill()

    def has_ended():
        return [pod["status"]["phase"] for pod in shells(cluster)] == ["Succeeded"]

    assert wait_until(has_ended, seconds=260)
    assert node.exec("flock", "-n", "/var/lib/gpunode", "true").returncode == 0
    assert not sh(node, "systemctl list-units --no-legend 'run-*.scope' 'gpunode-*.scope'")
    status, (report,) = gpunode("apply", target(node), "-y")
    assert status == 0 and [finding["rule"] for finding in report["findings"]] == ["cordon-left-behind"]
    assert cordon_state(cluster, cluster.node_name) == FREE
    assert len(runs_of(node)) == 1 and not shells(cluster)


@pytest.mark.extended
@pytest.mark.parametrize("tool", ["gpunode", "pyinfra"])
def test_an_interrupt_removes_the_pods_whether_or_not_they_have_started(cluster_no_ssh, tool):
    node, cluster = cluster_no_ssh, cluster_no_ssh.cluster
    sh(node.nodes[1], "systemctl stop kubelet")
    arguments = (
        ("doctor", node.inventory) if tool == "gpunode" else (node.inventory, "deploys/verify.py", "-y")
    )
    with started(tool, *arguments) as controller:
        assert eventually(
            lambda: sorted(pod["status"]["phase"] for pod in shells(cluster)) == ["Pending", "Running"]
        )
        controller.send_signal(signal.SIGTERM)
    assert controller.returncode == 143 and not shells(cluster)


@pytest.mark.extended
def test_cluster_check_reads_the_hosts_on_request(aks_no_ssh):
    cluster = aks_no_ssh.cluster
    check = ("cluster", "check", "--kubeconfig", aks_no_ssh.kubeconfig)
    cluster.wait_for("the symptom", lambda: "lstat" in cluster.kubectl("get", "pods", "-o", "json").stdout)
    blind = run("gpunode", *check)
    assert blind.returncode == 2 and "lstat /dev/nvidiactl" in blind.stdout
    assert "No fault found" not in blind.stdout
    for hosts in ("--read-hosts", "@kubernetes/kubernetes.io/os=linux"):
        done = run("gpunode", *check, hosts, "--json", input="")
        document = json.loads(done.stdout)
        assert [node["host"] for node in document["gpu_nodes"]] == [target(aks_no_ssh)]
        assert done.returncode == 2 and "device-nodes-missing" in done.stdout and not shells(cluster)
    assert f"--data gpu_kubeconfig={aks_no_ssh.kubeconfig}`" in run("gpunode", *check, hosts, input="").stdout
