"""The Operator's traces, read from real locks and processes."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from gpunode.onhost.collect import operator_traces as onhost
from gpunode.onhost.system.tree import Tree


@pytest.fixture
def traces(tmp_path, monkeypatch):
    monkeypatch.setattr(onhost, "PID_FILES", {"toolkit": [str(tmp_path / "toolkit.pid")]})
    monkeypatch.setattr(onhost, "POD_LOGS", str(tmp_path))
    return lambda *seen: onhost.operator_traces(Tree(), seen)


@contextmanager
def opened(pid_file, then, **variables):
    script = f'exec 3>"$0"; {then}; echo; read end'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script, pid_file], env={**os.environ, **variables}, **pipes) as shell:
        shell.stdout.readline()
        yield


def test_only_a_lock_on_that_very_file_shows_an_installer(traces, tmp_path):
    pid_file, namesake = tmp_path / "toolkit.pid", tmp_path / "in-a-kind-node/toolkit.pid"
    namesake.parent.mkdir()
    with opened(pid_file, "echo $$ >&3"), opened(namesake, "flock 3"):
        assert traces()["holders"] == {}
    variables = {"RUNTIME": "crio", "RUNTIME_CONFIG": f"{tmp_path}/crio.conf", "TOKEN": "never-to-be-shown"}
    with opened(pid_file, "flock 3", **variables):  # A second installer empties the file before it gives up.
        found = traces()
    holder = found["holders"]["toolkit"]
    assert holder["switches"]["RUNTIME"] == "crio" and holder["absent"] == [f"{tmp_path}/crio.conf"]
    assert -1 < found["now"] - holder["started"] < 30
    assert "never-to-be-shown" not in json.dumps(found)
    assert traces()["holders"] == {}


def test_the_installers_file_is_known_by_the_name_that_an_engine_has_for_it(traces, tmp_path):
    (tmp_path / "100").mkdir()
    (tmp_path / "current").symlink_to("100")
    with opened(tmp_path / "toolkit.pid", "flock 3", RUNTIME_CONFIG=f"{tmp_path}/100/a.toml"):
        holder = traces(f"{tmp_path}/current/b.toml", f"{tmp_path}/gone/a.toml")["holders"]["toolkit"]
    assert holder["aliases"] == {f"{tmp_path}/100/a.toml": [f"{tmp_path}/current/a.toml"]}


def test_the_kubelets_logs_show_its_pods_and_their_restarts(traces, tmp_path):
    for log in (
        "gpu_nvidia-gpu-driver-ubuntu22.04-5c_1/nvidia-driver-ctr/12.log",
        "gpu_nvidia-gpu-driver-ubuntu22.04-5c_1/k8s-driver-manager/2.log",
        "kube-system_nvidia-driver-installer-x_2/main/0.log",
        "kube-system_nvidia-device-plugin-daemonset-x_3/main/0.log",
    ):
        (tmp_path / log).parent.mkdir(parents=True)
        (tmp_path / log).touch()
    (pod,) = traces()["pods"]
    assert (pod["namespace"], onhost.part_of(pod["name"]), pod["restarts"]) == ("gpu", "driver", 12)


def test_the_logs_of_a_pod_that_the_kubelet_no_longer_has_are_passed_over(traces, tmp_path, monkeypatch):
    monkeypatch.setattr(onhost, "KUBELETS_PODS", str(tmp_path / "pods"))
    for directory in ("gpu_nvidia-driver-daemonset-a_1", "gpu_nvidia-driver-daemonset-b_2", "pods/2"):
        (tmp_path / directory).mkdir(parents=True)
    assert [pod["name"] for pod in traces()["pods"]] == ["nvidia-driver-daemonset-b"]


def test_the_log_before_the_last_restart_shows_when_that_run_began(traces, tmp_path):
    logs = tmp_path / "gpu_nvidia-driver-daemonset-a_1/nvidia-driver-ctr"
    logs.mkdir(parents=True)
    (logs / "3.log").write_text("1970-01-02T00:00:00.000000000Z stdout F Starting\n")
    (logs / "4.log").touch()
    assert traces()["pods"][0]["previous_start"] == 86_400
