"""CRI-O, beyond the contract. With an overlay that holds the real one, the same tests run on that."""

import pytest

from tests.support.nodes import blocked_reason, eventually, rules
from tests.support.proofs import fix

pytestmark = pytest.mark.lab

DIRECTORY = "/etc/crio/crio.conf.d"
HANDLER = '[crio.runtime.runtimes.nvidia]\nruntime_path = "/usr/bin/nvidia-container-runtime"\n'
MONITOR = 'monitor_path = "/usr/libexec/crio/conmon"\n'


def test_a_reload_only_seems_to_work_and_revert_minds_the_pods_of_the_handler(boot):
    bench = boot("crio")
    bench.write(f"{DIRECTORY}/50-nvidia.conf", HANDLER + MONITOR)
    bench.sh("systemctl reload crio")
    assert eventually(lambda: "crio-reload-not-effective" in rules(bench.gpunode("plan")[1]))
    assert "failed to find runtime handler nvidia" in bench.node.gpu_pod().stderr

    fix(bench, "crio-reload-not-effective", allow="disrupt")
    assert bench.lists_gpus()

    pod = bench.node.start_pod("sleep", "600", handler="nvidia", env={"NVIDIA_VISIBLE_DEVICES": "0"})
    code, report = bench.gpunode(
        "plan", device_list_strategy="volume-mounts", fix="device-list-strategy-mismatch"
    )
    assert "without a GPU at their next start: default/pod-" in blocked_reason(report)
    code, report = bench.gpunode("revert", "-y")
    assert code == 1
    assert "nvidia would use no low-level runtime: default/pod-" in report["message"]
    assert bench.is_running(pod)


def test_a_start_that_fails_is_rolled_back_and_no_file_is_left_in_the_directory(boot):
    bench = boot("crio")
    bystander = bench.node.start_pod("sleep", "600")
    refuser = f"[Service]\nExecStartPre=/usr/bin/test ! -e {DIRECTORY}/99-gpunode.conf\n"
    bench.write("/etc/systemd/system/crio.service.d/refuse.conf", refuser)
    bench.sh("systemctl daemon-reload; systemctl restart crio")

    code, report = bench.gpunode("apply", "-y", default_runtime=True)

    assert (code, report["outcome"]) == (1, "rolled-back")
    assert bench.sh(f"ls -A {DIRECTORY}") == "10-crio.conf"
    assert bench.is_running(bystander)
    assert bench.node.pod("echo", "up").stdout == "up\n"


def test_a_handler_that_finds_no_runc_and_then_one_that_lacks_its_monitor(boot):
    bench = boot("crio")
    bench.write(f"{DIRECTORY}/50-nvidia.conf", HANDLER + MONITOR)
    bench.sh("systemctl restart crio")
    bystander, pids = bench.node.start_pod("sleep", "600"), bench.engine_pids()
    assert "no runtime binary found from candidate list" in bench.node.gpu_pod().stderr
    fix(bench, "crio-low-level-runtime-missing")
    assert bench.lists_gpus() and bench.engine_pids() == pids

    bench.write(f"{DIRECTORY}/50-nvidia.conf", HANDLER)
    assert bench.node.exec("systemctl", "restart", "crio").returncode != 0
    assert "failed to translate monitor fields for runtime nvidia" in bench.sh("journalctl --unit crio")
    fix(bench, "crio-entry-malformed", allow="disrupt")
    assert bench.lists_gpus() and bench.is_running(bystander)
