"""The founding case `driver-container-no-devices`, from the symptom alone."""

import json
import re

import pytest

from tests.support.founding import User
from tests.support.nodes import eventually

pytestmark = pytest.mark.lab

ROOT = "/run/nvidia/driver"
WHERE_THEY_ARE = f"device nodes are in {ROOT}/dev"


def has_every_node(bench, uvm_major):
    """Whether /dev has just the driver's nodes, and /dev/char has just their links."""
    numbers = "stat -L -c '%n %Hr:%Lr' nvidia* 2>&1 || true"
    ours, drivers = (bench.sh(f"cd {root}/dev; {numbers}") for root in ("", ROOT))
    links = bench.sh("find /dev/char -lname '../nvidia*' -printf '%l %f\\n' | cut -c4-")
    return (
        f"nvidia-uvm {uvm_major}:0" in drivers
        and ours == drivers
        and set(links.splitlines()) == set(drivers.splitlines())
    )


def test_the_pod_starts_after_one_deploy_and_after_driver_restarts_and_a_reboot(boot, tmp_path):
    bench = boot("driver-container-no-devices")
    user = User(bench.node, tmp_path)
    assert "lstat /dev/nvidiactl: no such file or directory" in bench.node.gpu_pod().stderr
    broken = bench.state()
    assert f"links in /dev, to {ROOT}/dev/nvidiactl" in user.deploy("--dry").text
    assert bench.state() == broken

    output = user.deploy()
    assert output.code == 0 and WHERE_THEY_ARE in output.finding("device-nodes-missing").text
    assert "NVML answers for 2 GPUs" in output.text
    assert has_every_node(bench, 510) and bench.lists_gpus() and bench.engine_pids() == broken[1]
    running = bench.sh("systemctl list-units --plain --no-legend --state=active 'gpunode-*'")
    assert [line.split()[0] for line in running.splitlines()] == ["gpunode-devices.path"]

    for major in (499, 498):
        bench.node.restart_driver(uvm_major=major)
        assert eventually(lambda major=major: has_every_node(bench, major)) and bench.lists_gpus()
    bench.node.reboot()
    assert eventually(lambda: has_every_node(bench, 498)) and bench.lists_gpus()

    repaired = bench.state()
    again = bench.deploy("-y", "--json", "-vv")
    totals = json.loads(again.stdout)["results"]["totals"]
    assert (totals["success"], totals["error"], bench.state()) == (0, 0, repaired)
    assert len(re.findall(r"(?m)^\s*\[t-\w+\] >>> ", again.stderr)) == 1


@pytest.mark.extended
def test_a_wrong_binary_is_repointed_by_the_same_deploy(boot, tmp_path):
    bench = boot("driver-container-wrong-binary")
    wrong = "/usr/local/toolkit/nvidia-container-runtime"
    assert f"{wrong}: no such file or directory" in bench.node.gpu_pod().stderr
    bystander = bench.node.start_pod("sleep", "600")

    output = User(bench.node, tmp_path).deploy()
    assert output.code == 0 and wrong in output.finding("runtime-binary-missing").text
    assert WHERE_THEY_ARE in output.finding("device-nodes-missing").text
    assert has_every_node(bench, 510) and bench.lists_gpus() and bench.is_running(bystander)
