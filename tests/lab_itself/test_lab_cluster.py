"""The lab's kubelet and device plugin behave as they should, and leave this machine as it was."""

import json

import pytest

from lab import workloads
from lab.machine import Machine
from tests.support.docs import run_example
from tests.support.kube.live_cluster import BEFORE_ANY_KUBELET, tunables

pytestmark = [pytest.mark.lab, pytest.mark.conda]


def plugin_log(cluster, ending):
    def find():
        pod = cluster.wait_for_pod(workloads.DEVICE_PLUGIN, namespace="kube-system")
        return ending in (text := cluster.logs(pod)) and text

    return cluster.wait_for(ending, find)


@pytest.mark.extended
def test_a_pod_under_runc_is_granted_a_gpu_and_has_no_devices(pod_without_devices):
    node, cluster = pod_without_devices, pod_without_devices.cluster
    info = cluster.node(cluster.node_name)["status"]["nodeInfo"]
    assert info["systemUUID"] == node.system_uuid
    assert info["bootID"] == node.exec("cat", "/proc/sys/kernel/random/boot_id").stdout.strip()
    assert tunables() == BEFORE_ANY_KUBELET

    trainer = cluster.exec(cluster.wait_for_pod("trainer"), "sh", "-c", "env; ls /dev/nvidia*")
    assert "NVIDIA_VISIBLE_DEVICES=GPU-" in trainer.stdout
    assert "No such file or directory" in trainer.stderr
    assert cluster.exec(cluster.wait_for_pod("inference"), "nvidia-smi", "-L").stdout.count("GPU-") == 1
    checkpoint = cluster.on_node("cat", "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
    replicas = json.loads(checkpoint)["Data"]["RegisteredDevices"][workloads.GPU]
    assert sorted(one.partition("::")[2] for one in replicas) == list("00112233")

    # Pods outlive a restart of the kubelet, and the plugin registers again.
    pod = cluster.wait_for_pod("inference")
    cluster.on_node("systemctl", "restart", "kubelet")
    log = "cat /var/log/pods/kube-system_*/*/0.log"
    cluster.wait_for("the plugin", lambda: cluster.on_node("sh", "-c", log).count("Registered") == 2)
    # The kubelet refuses an exec until it has listed its pods again.
    listing = cluster.wait_for("an exec", lambda: cluster.exec(pod, "nvidia-smi", "-L").stdout)
    assert listing.count("GPU-") == 1


@pytest.mark.extended
def test_the_manuals_example_runs(empty_cluster, capsys):
    run_example("docs/lab-cluster.md", node=empty_cluster, workloads=workloads)
    assert capsys.readouterr().out.count("(UUID: GPU-") == 1


@pytest.mark.extended
def test_the_plugin_finds_no_gpu_under_runc_and_follows_its_settings(empty_cluster):
    cluster = empty_cluster.cluster
    cluster.create(*workloads.device_plugin({"FAIL_ON_INIT_ERROR": "false"}, runtime_class=None))
    assert "Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND" in plugin_log(cluster, "No devices found")
    cluster.clear()

    env = {"PASS_DEVICE_SPECS": "true", "DEVICE_ID_STRATEGY": "index"}
    plugin = workloads.device_plugin(env, workloads.time_slicing(2, renameByDefault=True))
    cluster.create(workloads.RUNTIME_CLASS, *plugin)
    cluster.wait_for_gpus(4, "nvidia.com/gpu.shared")
    cluster.add_image("nvidia/cuda:12")
    pod = workloads.pod("by-path", "sh", "-c", "echo $NVIDIA_VISIBLE_DEVICES /dev/nvidia?; which nvidia-smi")
    container = pod["spec"]["containers"][0]
    container.update(image="nvidia/cuda:12", resources={"limits": {"nvidia.com/gpu.shared": 1}})
    cluster.create(pod)
    assert cluster.logs(cluster.wait_for_pod("by-path", "Failed")) in ("0 /dev/nvidia0\n", "1 /dev/nvidia1\n")


@pytest.mark.extended
def test_down_ends_the_control_plane(empty_cluster):
    """Last, since any test after it would boot another cluster."""
    group = Machine(empty_cluster.name).control_plane_group
    assert len(group.pids()) == 4  # etcd, the API server, the scheduler and the controller manager.
    empty_cluster.down()
    assert not group.path.exists()
