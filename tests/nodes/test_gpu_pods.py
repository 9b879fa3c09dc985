"""The cluster's commands, end to end on a real kubelet, scheduler and controller manager.

The tests share one cluster. Those that change its host are last, since the next test would boot another.
"""

import json

import pytest

from gpunode.cluster.workloads.smoke_pods import IMAGE
from lab import workloads
from tests.support.founding import User
from tests.support.kube.live_cluster import empty_cluster, pod_without_devices, shared_cluster_node
from tests.support.kube.workloads import documented_rules, runner
from tests.support.nodes import Bench, rules, run

__all__ = ["empty_cluster", "pod_without_devices", "shared_cluster_node"]
pytestmark = [pytest.mark.lab, pytest.mark.conda]

WITHOUT_GPU = "running-container-without-gpu"


def with_hosts(node, command):
    """In a process of its own, since pyinfra patches gevent in."""
    done = run(
        "gpunode", "cluster", command, node.inventory, "--json", "--kubeconfig", node.cluster.kubeconfig
    )
    return done.returncode, json.loads(done.stdout)


def pid_of(cluster, pod):
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    return int(
        cluster.on_node("cat", f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{container}/init.pid")
    )


@pytest.mark.extended
def test_the_applied_plugin_makes_the_kubelet_advertise_the_time_sliced_count(empty_cluster):
    cluster = empty_cluster.cluster

    def apply(*options):
        done = run("gpunode", "cluster", "apply", *options, "-y", "--kubeconfig", cluster.kubeconfig)
        assert done.returncode == 0, done.stdout + done.stderr

    apply(empty_cluster.inventory, "--time-slicing", "3")
    cluster.wait_for_gpus(6)
    cluster.create(workloads.pod("holder", runtime_class="nvidia"))
    holder = cluster.wait_for_pod("holder")

    apply("--time-slicing", "2")
    cluster.wait_for_gpus(4)
    assert "GPU 0" in cluster.exec(holder, "nvidia-smi", "-L").stdout
    checked = run("gpunode", "cluster", "check", "--kubeconfig", cluster.kubeconfig)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.extended
def test_smoke_and_a_recovery_with_no_gpu_to_spare(empty_cluster, capsys):
    cluster = empty_cluster.cluster
    gpunode = runner(
        capsys, cluster.limited_kubeconfig(documented_rules("smoke") + documented_rules("recover"))
    )
    cluster.add_image(IMAGE)
    cluster.create(workloads.RUNTIME_CLASS, *workloads.device_plugin())
    cluster.wait_for_gpus(2)

    def smoke(*options):
        code, document, _ = gpunode("smoke", "--timeout=60", "--json", *options)
        assert cluster.request("GET", "/api/v1/pods?labelSelector=gpunode/smoke")["items"] == []
        return code, document["smoke"][0]

    code, result = smoke()
    assert (code, result["runtime_class"], len(result["check"]["gpus"])) == (0, "nvidia", 1)
    code, result = smoke("--runtime-class=")
    assert (code, result["check"]["devices"]) == (2, []) and result["causes"]

    cluster.create(workloads.deployment("greedy", gpus=2, runtime_class="nvidia"))
    name = cluster.wait_for_pod("greedy")["metadata"]["name"]
    code, result = smoke()
    assert code == 1 and f"in use by default/{name}" in result["check"]["detail"]
    code, document, _ = gpunode("recover", name, "-y", "--timeout=60", "--json")
    assert (code, len(document["recovery"]["after"][0]["gpus"])) == (0, 2)


def test_pod_without_devices_is_fixed_by_what_gpunode_says(pod_without_devices, tmp_path):
    node, cluster = pod_without_devices, pod_without_devices.cluster
    user, kubeconfig = User(node, tmp_path), ["--kubeconfig", cluster.kubeconfig]
    trainer, inference = cluster.wait_for_pod("trainer"), cluster.wait_for_pod("inference")
    name, holder = (f"default/{pod['metadata']['name']}" for pod in (trainer, inference))
    assert cluster.exec(trainer, "ls", "/dev/nvidiactl").returncode != 0

    alone = run("gpunode", "cluster", "check", *kubeconfig)
    assert alone.returncode == 2 and f"{name}/main" in alone.stdout and holder not in alone.stdout

    first = user.deploy()
    finding = first.finding(WITHOUT_GPU)
    assert first.code != 0 and name in finding.text and "under a plain runtime such as runc" in finding.text
    code, document = with_hosts(node, "check")
    errors = [one for host in document["hosts"] for one in host["findings"] if one["severity"] == "error"]
    assert code == 2 and [one["rule"] for one in errors if name in one["evidence"]] == ["gpu-pod-under-runc"]

    node.nvml_fault(f"process={pid_of(cluster, inference)}")
    listed = user.type(["gpunode", "cluster", "pods", "TARGET", *kubeconfig, "--json"])
    (held,) = json.loads(listed.text[listed.text.index("{") :])["holders"]["nodes"]
    assert (listed.code, held["advertised"], held["granted"]) == (2, {workloads.GPU: 8}, {workloads.GPU: 2})
    assert [(pod["has_gpu"], pod["memory_bytes"]) for pod in held["pods"]] == [(True, 512 << 20), (False, 0)]
    assert held["gpus"][1]["processes"][0]["pod"] == holder
    node.nvml_fault(None)

    finding = user.deploy(**finding.settings()).finding(WITHOUT_GPU)
    limited = ["--kubeconfig", cluster.limited_kubeconfig(documented_rules("recover"))]
    recovered = user.type([*finding.command("gpunode cluster recover"), *limited, "-y"])
    trainer = cluster.wait_for_pod("trainer")
    assert recovered.code == 0 and f"new pod: default/{trainer['metadata']['name']}," in recovered.text
    assert "GPU in container main: passed" in recovered.text
    assert cluster.exec(trainer, "sh", "-c", "ls /dev/nvidiactl && nvidia-smi -L").stdout.count("UUID") == 1
    assert cluster.wait_for_pod("inference")["metadata"]["uid"] == inference["metadata"]["uid"]
    assert user.deploy().code == 0

    probes = [*recovered.command("gpunode cluster probes"), *kubeconfig]
    patch = json.loads(run(*probes, "--load-time=1").stdout)
    (probed,) = patch["spec"]["template"]["spec"]["containers"]
    probed["startupProbe"]["periodSeconds"] = probed["livenessProbe"]["periodSeconds"] = 1  # To wait less.
    assert cluster.kubectl("patch", "deploy/trainer", "-p", json.dumps(patch)).returncode == 0
    assert cluster.kubectl("rollout", "status", "deploy/trainer", "--timeout=60s").returncode == 0
    assert run(*probes).stdout == "{}\n"
    assert cluster.exec(cluster.wait_for_pod("trainer"), "rm", "/dev/nvidiactl").returncode == 0

    def has_healed():
        pod = cluster.wait_for_pod("trainer")
        was_restarted = pod["status"]["containerStatuses"][0]["restartCount"]
        return was_restarted and cluster.exec(pod, "nvidia-smi", "-L").returncode == 0

    cluster.wait_for("the liveness probe to bring the GPU back", has_healed)


def started_at(status):
    return status["state"]["running"]["startedAt"]


def start_static_pod(bench):
    pod = workloads.pod("static", gpus=0, runtime_class="nvidia")
    pod["spec"]["restartPolicy"] = "Always"
    pod["spec"]["containers"][0]["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "0"}]
    bench.write("/etc/kubernetes/manifests/static.json", json.dumps(pod))
    bench.sh("echo 'staticPodPath: /etc/kubernetes/manifests' >>/var/lib/kubelet/config.yaml")
    bench.sh("systemctl restart kubelet")
    return bench.node.cluster.wait_for_pod(f"static-{bench.node.cluster.node_name}")


@pytest.mark.extended
def test_the_pods_that_a_drain_leaves_get_their_gpus_back_before_the_uncordon(shared_cluster_node):
    bench, cluster = Bench(shared_cluster_node), shared_cluster_node.cluster
    cluster.clear()
    # This runc tells systemd of no GPU without its link, and updating this unit calls for a reload.
    bench.sh("find /dev/char -lname '*nvidia*' -delete")
    bench.write("/etc/systemd/system/gpunode-devices.service", "[Service]\nExecStart=/bin/true\n")
    cluster.create(workloads.RUNTIME_CLASS)
    static = start_static_pod(bench)
    cluster.create(*workloads.device_plugin())
    cluster.wait_for_gpus(2)
    cluster.create(workloads.deployment("web", runtime_class="nvidia"))
    cluster.wait_for_pod("web")
    plugin = cluster.wait_for_pod(workloads.DEVICE_PLUGIN, namespace="kube-system")

    output = bench.repair(allow="disrupt", kubeconfig=str(cluster.kubeconfig))
    assert output.count("restart the container") == 2 and "uncordoned Node" in output
    for pod in (plugin, static):
        now = cluster.wait_for_pod(pod["metadata"]["name"], namespace=pod["metadata"]["namespace"])
        (status,) = now["status"]["containerStatuses"]
        assert status["restartCount"] == 1
        assert started_at(status) < started_at(cluster.wait_for_pod("web")["status"]["containerStatuses"][0])
        # With no driver behind the node, even a permitted open fails.
        assert "No such device" in cluster.exec(now, "cat", "/dev/nvidiactl").stderr
    code, report = bench.gpunode("plan")
    assert (code, rules(report), rules(report, "warning")) == (0, [], [])
