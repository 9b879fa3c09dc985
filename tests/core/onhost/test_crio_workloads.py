"""CRI-O's containers, from made-up bundles and processes."""

import json

import pytest

from gpunode.onhost.containers import crio_workloads
from gpunode.onhost.system import processes
from gpunode.onhost.system.tree import Tree
from tests.support.hosts import RUNTIME

NOTE = crio_workloads.NOTE
BUNDLE = crio_workloads.USUAL_STORE + "/overlay-containers/{}/userdata"
CONMON = {"b": BUNDLE.format("abc"), "r": RUNTIME, "root": "/run/crun", "persist-dir": "/kept"}
CONMON_RS = {"runtime": RUNTIME, "runtime-root": "/run/crun"}


@pytest.fixture
def running(tree, monkeypatch):
    def find(flags, manager="cri-o", cgroup="0::/crio-abc.scope"):
        notes = {"ContainerType": "container", "SandboxID": "pod", "Name": "k8s_main_train_ml_uid_0"}
        annotations = {"io.container.manager": manager, **{NOTE + key: value for key, value in notes.items()}}
        for directory, devices in ((BUNDLE.format("abc"), "void"), ("/kept", "0")):
            spec = {"annotations": annotations, "process": {"env": [f"NVIDIA_VISIBLE_DEVICES={devices}"]}}
            tree.write(directory + "/config.json", json.dumps(spec))
        tree.write(BUNDLE.format("abc") + "/pidfile", "99999999")
        pod = {"annotations": {NOTE + "RuntimeHandler": "nvidia"}}
        tree.write(BUNDLE.format("pod") + "/config.json", json.dumps(pod))
        proc = {"cgroup": cgroup, "stat": "99999999 (a) b) S 5 1"}
        monkeypatch.setattr(processes, "read_proc", lambda _, name: proc[name])
        monkeypatch.setattr(processes, "find", lambda *_: [{"pid": 5, "flags": flags, "unit": ""}])
        return [container.workload for container in crio_workloads.running(Tree(str(tree.root)))]

    return find


@pytest.mark.parametrize("flags", [CONMON, CONMON_RS])
def test_a_container_is_known_by_its_pod_handler_and_state_directory(running, flags):
    (workload,) = running(flags)
    assert (workload["name"], workload["handler"]) == ("ml/train/main", "nvidia")
    assert (workload["toolkit"], workload["runtime_root"]) == (RUNTIME, "/run/crun")


def test_its_request_comes_from_the_copy_that_the_toolkit_did_not_rewrite(running):
    assert running(CONMON)[0]["asks_by"] == ["envvar"]


def test_podmans_containers_and_ended_ones_do_not_count(running):
    assert running(CONMON, manager="libpod") == []
    assert running(CONMON_RS, cgroup="0::/system.slice/ssh.service") == []
