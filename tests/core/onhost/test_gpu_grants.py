"""What counts as a grant, and what it costs to tell, from made-up bundles."""

import base64
import json
import os

import pytest

from gpunode.onhost.containers import gpu_containers, gpu_grants, workloads
from gpunode.onhost.containers.gpu_grants import CHECKPOINTS, Container
from gpunode.onhost.engines import cri
from gpunode.onhost.system import processes
from gpunode.onhost.system.tree import Tree
from gpunode.onhost.verify.container_bundle import MOUNT_REQUEST
from tests.support.hosts import RUNTIME

IN_POD = {"io.kubernetes.cri.sandbox-uid": "uid", "io.kubernetes.cri.container-name": "main"}
GPU = {"devices": [{"path": "/dev/nvidia0"}]}


def spec(visible="all", env=(), **parts):
    return {"process": {"env": [f"NVIDIA_VISIBLE_DEVICES={visible}", *env]}, **parts}


def mount(place, source="/dev/null"):
    return {"mounts": [{"source": source, "destination": place}]}


def running(request, **details):
    workload = {"id": "abc", "name": "a/b/c", "namespace": "k8s.io", "socket": "/s", "toolkit": ""}
    workload |= {"asks_by": [], "has_gpu_devices": False, **details}
    return Container(workload, os.getpid(), request, request)


def checkpoint(tree, resource, ids, answer=b"NVIDIA_VISIBLE_DEVICES"):
    entry = {"PodUID": "uid", "ContainerName": "main", "ResourceName": resource, "DeviceIDs": ids}
    entry["AllocResp"] = base64.b64encode(answer).decode()
    tree.write(CHECKPOINTS[0], json.dumps({"Data": {"PodDeviceEntries": [entry]}}))


@pytest.mark.parametrize(
    ("request_", "grant"),
    [
        (spec(), ""),
        (spec(annotations=IN_POD), "kubelet"),
        (spec(annotations={**IN_POD, "io.kubernetes.cri.container-name": "sidecar"}), ""),
        (spec(annotations={"io.kubernetes.cri-o.Name": "k8s_main_train_ml_uid_0"}), "kubelet"),
        (spec(**mount("/dev/termination-log", "/var/lib/kubelet/pods/uid/containers/main/1f")), "kubelet"),
        (spec(annotations={"cdi.k8s.io/x": "k8s.device-plugin.nvidia.com/gpu=GPU-1"}), "cdi"),
        (spec(annotations={"cdi.k8s.io/x": "management.nvidia.com/gpu=all"}), ""),
        (spec("nvidia.com/gpu=all"), "cdi"),
        (spec(**mount(MOUNT_REQUEST + "/GPU-1")), "volume-mounts"),
        (spec(**mount(MOUNT_REQUEST + "/cdi/nvidia.com/gpu/0")), "volume-mounts"),
        (spec(**mount(MOUNT_REQUEST + "/imex/0")), ""),
        (spec(linux=GPU), "devices"),
        (spec(**mount("/dev/nvidia0", "/dev/nvidia0")), "devices"),
        (spec(linux={**GPU, "resources": {"devices": [{"allow": True, "access": "rwm"}]}}), ""),
        (spec(linux={"devices": [{"path": "/dev/nvidiactl"}]}), ""),
        (spec("0,1"), "variable"),
        (spec("none"), ""),
    ],
)
def test_what_is_a_grant(tree, request_, grant):
    assert gpu_grants.grant(Tree(str(tree.root)), running(request_), {("uid", "main")}) == grant


def test_nodes_that_the_toolkit_added_for_an_image_are_no_grant(tree):
    container = running(spec("void", linux=GPU), toolkit=RUNTIME, asks_by=["envvar"])
    assert gpu_grants.grant(Tree(str(tree.root)), container, set()) == ""
    assert gpu_grants.grant(Tree(str(tree.root)), container._replace(request=spec()), set()) == ""


@pytest.mark.parametrize(
    ("asked", "grant"),
    [
        ({"Driver": "", "Count": -1, "Capabilities": [["gpu"]]}, "docker"),
        ({"Driver": "nvidia", "DeviceIDs": ["1"], "Capabilities": [["compute"]]}, "docker"),
        ({"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}, "docker"),
        ({"Driver": "", "Count": 0, "Capabilities": [["gpu"]]}, ""),
        ({"Driver": "amd", "Count": -1, "Capabilities": [["gpu"]]}, ""),
        ({"Driver": "cdi", "DeviceIDs": ["intel.com/gpu=0"]}, ""),
    ],
)
def test_dockers_device_requests(tree, asked, grant):
    tree.write("/data/containers/abc/hostconfig.json", json.dumps({"DeviceRequests": [asked]}))
    # It shares the network, and so the hosts file, of another.
    container = running(spec(**mount("/etc/hosts", "/data/containers/other/hosts")), namespace="moby")
    assert gpu_grants.grant(Tree(str(tree.root)), container, set()) == grant


@pytest.mark.parametrize(
    ("resource", "ids", "counts"),
    [
        ("nvidia.com/gpu.shared", {"0": ["GPU-1::2"]}, True),
        ("nvidia.com/gpu", ["nvidia0"], True),
        ("nvidia.com/a100", {"-1": ["MIG-1"]}, True),
        ("nvidia.com/hostdev", {"0": ["0000:3b:00.1"]}, False),
    ],
)
def test_the_kubelets_checkpoint(tree, resource, ids, counts):
    checkpoint(tree, resource, ids)
    assert gpu_grants.kubelet_grants(Tree(str(tree.root))) == ({("uid", "main")} if counts else set())


def test_a_card_that_is_passed_on_to_a_virtual_machine_is_no_grant(tree):
    checkpoint(tree, "nvidia.com/gpu-t4", {"0": ["45"]}, b"\x1a\x20\n\x0c/dev/vfio/45")
    assert gpu_grants.kubelet_grants(Tree(str(tree.root))) == set()


def test_mounted_nodes_are_told_from_devices_and_no_command_line_is_read(tree, monkeypatch):
    read_proc, read = processes.read_proc, set()
    monkeypatch.setattr(processes, "read_proc", lambda pid, name: read.add(name) or read_proc(pid, name))
    monkeypatch.setattr(processes, "find", lambda *_: [])
    mounted = mount("/dev/nvidia0", "/dev/nvidia0")
    containers = [running(spec(**mounted)), running(spec(linux=GPU, **mounted))]
    seen = gpu_containers.collect(Tree(str(tree.root)), containers)["containers"]
    assert [container["only_mounts_nodes"] for container in seen] == [True, False]
    assert "comm" in read and "cmdline" not in read  # That blocks on a process that is stuck in the driver.


@pytest.mark.parametrize("text", ["", "{", "[]", '{"Data": {"PodDeviceEntries": [1]}}'])
def test_a_damaged_checkpoint_is_a_gap(tree, text):
    tree.write(CHECKPOINTS[0], text)
    assert gpu_containers.collect(Tree(str(tree.root)), [])["gaps"] == [
        "the kubelet's device checkpoint cannot be read"
    ]


@pytest.mark.parametrize(
    ("value", "kept"), [("cuda>=12.8 brand=tesla,driver<471", True), ("cuda>=12 hunter2", False)]
)
def test_only_a_well_formed_requirement_leaves_the_host(tree, value, kept):
    request = spec("0", ["TOKEN=hunter2", f"NVIDIA_REQUIRE_CUDA={value}", "LD_LIBRARY_PATH=/hunter2"])
    collect = gpu_containers.collect(Tree(str(tree.root)), [running(request)])
    assert collect["containers"][0]["requirement"] == (value if kept else "")
    assert "hunter2" not in json.dumps(collect)


def test_only_containers_with_gpus_cost_a_call(tree, monkeypatch):
    for number in range(100):
        bundle = f"{tree.root}/{number}"
        config = spec("void") if number < 2 else {"process": {}}
        config["annotations"] = {"io.kubernetes.cri.sandbox-id": "pod"}
        os.mkdir(bundle)
        for name, text in (("config.json", json.dumps(config)), ("init.pid", "1"), ("runtime", RUNTIME)):
            tree.write(f"/{number}/{name}", text)
    calls = []
    shim = {"folder": f"{tree.root}/0", "flags": {}}
    monkeypatch.setattr(processes, "find", lambda name, _: [shim] if name == "containerd-shim" else [])
    monkeypatch.setattr(workloads, "_is_alive", lambda *_: True)
    monkeypatch.setattr(workloads, "has_gpu_devices", lambda _: False)
    monkeypatch.setattr(cri, "pod_handler", lambda *_: calls.append("pod"))
    monkeypatch.setattr(cri, "original_spec", lambda *_: calls.append("spec"))
    assert len(workloads.running(Tree())) == 100
    assert calls == ["pod", "spec", "spec"]
