"""The GPU Operator's nodes: healthy, starting, broken and left over."""

import pytest

from tests.support.nodes import blocked_reason, eventually, rules

pytestmark = pytest.mark.lab

DIRECTORY = "/usr/local/nvidia/toolkit"
FIX = {"fix": "operator-leftovers", "only": "operator-leftovers"}


def test_a_starting_operator_is_waited_for_and_a_ready_one_is_not_fought(boot):
    bench = boot("operator-starting")
    assert eventually(lambda: bench.node.exec("test", "-s", "/run/nvidia/nvidia-driver.pid").returncode == 0)
    before = bench.state()
    status, report = bench.gpunode("apply", "-y", default_runtime=False)
    assert (status, rules(report), bench.state()) == (2, ["operator-starting"], before)

    bench.sh("rm /etc/gpunode-lab/driver-build")
    assert eventually(lambda: bench.host.file("/run/nvidia/validations/toolkit-ready").exists)
    before = bench.state()
    report = bench.gpunode("apply", "-y", default_runtime=True)[1]
    assert [one["rule"] for one in report["findings"]] == ["nvidia-not-default-runtime"]
    assert (
        "in /etc/containerd/config.toml. In the Operator's chart, add {name: CONTAINERD_SET"
        in blocked_reason(report)
    )
    assert bench.state() == before and bench.lists_gpus()


def test_a_driver_pod_that_keeps_failing_is_named(boot):
    bench = boot("operator-broken")
    assert eventually(lambda: bench.host.run("ls /var/log/pods/*/*/3.log").rc == 0)
    status, report = bench.gpunode("plan")
    assert (status, rules(report), report["changes"]) == (2, ["operator-broken"], [])
    assert "-n gpu-operator logs --all-containers nvidia-driver-daemonset-" in report["findings"][0]["remedy"]


def test_a_node_in_nri_mode_verifies_with_no_handler_and_no_nodes_in_dev(boot):
    bench = boot("operator-nri")
    channels = "/run/nvidia/driver/dev/nvidia-caps-imex-channels"  # Too many for one command line.
    make = f"[os.mknod(f'{channels}/channel{{n}}', 0o20666, os.makedev(505, n)) for n in range(800)]"
    bench.sh(f'mkdir {channels}; python3 -c "import os; {make}"')
    # The validator links no IMEX channel, and this node's runc needs the links.
    bench.sh(f"for n in $(seq 0 799); do ln -s {channels}/channel$n /dev/char/505:$n; done")
    status, report = bench.gpunode("verify")
    assert (status, report["findings"]) == (0, [])
    assert [(one["result"], len(one["gpus"])) for one in report["verification"]] == [("passed", 2)] * 2
    assert bench.sh("ls /dev | grep nvidia || true") == ""


def test_containerd_moves_to_the_package_under_a_pod_that_the_leftovers_started(boot):
    bench = boot("operator-leftovers")
    pod = bench.node.start_pod("sleep", "600", handler="nvidia")
    before = bench.sh(f"ls -l {DIRECTORY}")
    assert not bench.lists_gpus()
    assert bench.gpunode("apply", "-y", **FIX)[0] == 0
    assert bench.lists_gpus() and bench.is_running(pod)
    assert bench.sh(f"ls -l {DIRECTORY}") == before


@pytest.mark.extended
def test_k3s_loses_the_leftover_wrappers_only_once_no_pod_needs_them(boot):
    bench = boot("operator-leftovers-k3s")
    files = (
        f"cd {DIRECTORY}; stat -c '%n %a %u' *; cat *-runtime *.cdi /var/lib/rancher/k3s/agent/etc/*/*.toml"
    )
    before, bystander = bench.sh(files), bench.node.start_pod("sleep", "600")
    assert not bench.lists_gpus()

    # Its container ends, as a failing device plugin's does, but its sandbox stays.
    bench.sh(f"kill -9 {bench.node.start_pod('sleep', '600', handler='nvidia')}")
    assert "need it to stop cleanly: default/pod-" in blocked_reason(bench.gpunode("apply", "-y", **FIX)[1])
    assert bench.sh(files) == before
    bundle = bench.sh(f"dirname $(grep -l {DIRECTORY} /run/k3s/containerd/*.task/*/*/runtime)")
    bench.sh(f"kill -9 $(cat {bundle}/init.pid)")
    assert eventually(lambda: not bench.host.file(bundle).exists)

    assert bench.gpunode("apply", "-y", **FIX)[0] == 0
    assert bench.lists_gpus() and bench.is_running(bystander)
    fixed = bench.state()
    assert (bench.gpunode("apply", "-y", **FIX)[0], bench.state()) == (0, fixed)
    assert bench.gpunode("revert", "-y")[0] == 0
    assert bench.sh(files) == before and not bench.lists_gpus()
