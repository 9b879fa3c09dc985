"""What a revert undoes across hosts, and whom it waits for."""

import json
import re

import pytest

from lab.cache.pod_image import POD_IMAGE
from tests.support.nodes import run, write_inventory

pytestmark = pytest.mark.lab

ONLY_HANDLER = ("--data", "gpu_only=runtime-not-registered")


def by_pyinfra(inventory, command, *flags):
    deploy = {"apply": "deploys/gpu_node.py", "revert": "deploys/revert.py"}[command]
    done = run("pyinfra", inventory, deploy, "-y", *flags)
    return done.returncode, done.stderr


def by_gpunode(inventory, command, *flags):
    done = run("gpunode", command, inventory, "-y", *flags)
    return done.returncode, done.stdout


@pytest.mark.parametrize("do", [by_pyinfra, by_gpunode])
@pytest.mark.extended
def test_a_revert_undoes_only_the_latest_run_among_its_hosts(boot, tmp_path, do):
    a, b = boot("containerd-1.7"), boot("containerd-1.7")
    hosts = {"a": a.node.host_data, "b": b.node.host_data}
    inventory = write_inventory(tmp_path / "i.py", hosts)
    (first,) = re.findall(r"run's id is ([\w-]+)", do(inventory, "apply", "--limit", "a", *ONLY_HANDLER)[1])
    (second,) = re.findall(r"run's id is ([\w-]+)", do(inventory, "apply", *ONLY_HANDLER)[1])

    # Nothing listens on that port of b.
    with_one_down = write_inventory(tmp_path / "down.py", {**hosts, "b": {**hosts["b"], "ssh_port": 1}})
    code, said = do(with_one_down, "revert")
    assert code == 1 and "The latest run may be on b" in said

    code, said = do(inventory, "revert")
    assert code == 0 and f"This undoes run {second}" in said and f"run {first}, is kept" in said
    assert "will fail again (runtime-not-registered)" in said
    assert (a.lists_gpus(), b.lists_gpus()) == (True, False)


@pytest.mark.extended
def test_a_revert_waits_for_a_stopped_container_that_needs_the_runtime(boot):
    bench = boot("docker")
    code, report = bench.gpunode("apply", "-y", default_runtime=True, skip="dev-char-symlinks-missing")
    assert json.loads(bench.sh("cat /var/lib/gpunode/journal.json"))["runs"][0]["batch"] == report["run"]
    bench.sh("docker run --name=nightly --network=none lab.invalid/busybox:1 true")
    code, report = bench.gpunode("revert", "-y")
    assert code == 1 and "next start: nightly." in report["message"]
    bench.sh("docker start --attach nightly")

    code, report = bench.gpunode("revert", "-y", allow="disrupt")
    assert (code, report["disruptions"][0]["workloads"]) == (0, ["nightly"])
    assert "invalid runtime name" in bench.node.exec("docker", "start", "nightly").stderr


@pytest.mark.extended
def test_a_revert_waits_for_a_pod_whose_container_is_between_two_starts(boot):
    bench = boot("containerd-1.7")
    bench.repair()
    pid = bench.node.start_pod("sleep", "600", handler="nvidia", env={"NVIDIA_VISIBLE_DEVICES": "0"})
    bench.sh(f"kill -9 {pid}; while test -e /proc/{pid}; do sleep 0.1; done")
    code, report = bench.gpunode("revert", "-y")
    assert code == 1 and re.search(r"next start: default/pod-[^/ ]+\.", report["message"])


@pytest.mark.extended
def test_a_revert_waits_for_a_podman_container_that_has_not_started_yet(boot):
    bench = boot("podman")
    bench.repair()
    assert bench.lists_gpus()
    bench.sh(f"podman create --name plain {POD_IMAGE} true")
    bench.sh(f"podman create --name train --device nvidia.com/gpu=all {POD_IMAGE} true")
    code, report = bench.gpunode("revert", "-y")
    assert code != 0 and "podman/train" in report["message"] and "podman/plain" not in report["message"]
