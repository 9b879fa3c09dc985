"""Each fault is laid on top of the earlier ones and shows its own symptom. One run then fixes them all."""

import pytest

from tests.support.nodes import rules

pytestmark = pytest.mark.lab

CONFIG = "/etc/nvidia-container-runtime/config.toml"
BUNDLES = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
ALL = {"NVIDIA_VISIBLE_DEVICES": "all"}


@pytest.fixture
def bench(boot):
    bench = boot("containerd-2")
    code, report = bench.gpunode("apply", "-y")
    assert (code, rules(report, "warning")) == (0, [])
    return bench


def symptom_of(bench, edit):
    bench.node.exec("sed", "-i", edit, CONFIG, check=True)
    return bench.node.gpu_pod().stderr


def fixed(bench, **settings):
    _, report = bench.gpunode("apply", "-y", **settings)
    assert report["applied"], report
    assert bench.gpunode("plan", **settings)[1]["changes"] == []
    return {one["rule"] for one in report["findings"] if one["cure"] == "applied"}


def test_faults_of_the_default_mode(bench):
    bench.sh("[ -e /usr/bin/nvidia-ctk ] || cp /bin/true /usr/bin/nvidia-ctk")
    pids = bench.engine_pids()
    assert "fork/exec /gone/nvidia-ctk" in symptom_of(bench, 's,"nvidia-ctk","/gone/nvidia-ctk",')
    bench.sh(f"sed -i 's,/gone/nvidia-ctk,nvidia-ctk,' {CONFIG}")  # It would hide the next one.
    assert 'failed to locate "libnvidia-ml.so."' in symptom_of(bench, "s/^#root/root/")
    bench.sh(f"""sed -i 's,"nvidia-ctk","/gone/nvidia-ctk",' {CONFIG}""")
    assert "no runtime binary found" in symptom_of(bench, 's/"runc", "crun"/"docker-runc"/')
    assert "did not terminate successfully" in symptom_of(bench, "s,@/sbin,/sbin,")
    assert fixed(bench) == {
        *("toolkit-helper-missing", "driver-root-wrong"),
        *("toolkit-low-level-runtime-missing", "ldconfig-path-wrong"),
    }
    assert bench.lists_gpus() and bench.engine_pids() == pids

    assert '"nvidia-smi": executable file not found' in symptom_of(bench, 's/"auto"/"csv"/')
    assert fixed(bench, fix="runtime-mode-mismatch") == {"runtime-mode-mismatch"}
    assert bench.lists_gpus()


def test_faults_of_the_legacy_mode(bench):
    if bench.host.file("/usr/bin/nvidia-container-runtime-hook").exists:
        pytest.skip("NVIDIA's hook needs libnvidia-container, which an overlay lacks")

    def opening():
        return bench.node.pod("cat", "/dev/nvidiactl", handler="nvidia", env=ALL).stderr

    bench.sh(f"""sed -i -e 's/"auto"/"legacy"/' -e 's/^#no-cgroups = false/no-cgroups = true/' {CONFIG}""")
    assert "Operation not permitted" in opening()
    assert "ldcache error: open failed" in symptom_of(bench, "s,@/sbin,@/gone,")
    assert "error running hook: exit status 1" in symptom_of(bench, "s/compat32/gpu/")
    assert fixed(bench, fix="no-cgroups-wrong") >= {
        "no-cgroups-wrong",
        "ldconfig-path-wrong",
        "toolkit-capability-unknown",
    }
    assert bench.lists_gpus() and "Operation not permitted" not in opening()


def test_a_log_that_has_filled_run(bench):
    bench.sh(f"""mount -o remount,size=16M /run; sed -i 's/"info"/"debug"/' {CONFIG}""")
    pid = bench.node.start_pod("sleep", "600", handler="nvidia", env=ALL)
    bundle = bench.sh(f"dirname $(grep -lx {pid} {BUNDLES}/*/init.pid)")

    def logged_by_a_probe():
        probe = f"ctr -n k8s.io task exec --exec-id probe $(basename {bundle}) true"
        return bench.sh(f": >{bundle}/log.json; {probe}; cat {bundle}/log.json")

    bench.write("/tmp/lines", logged_by_a_probe())
    bench.sh(f'yes "$(cat /tmp/lines)" >>{bundle}/log.json || true')  # Months of probes.
    assert "no space left on device" in bench.node.gpu_pod().stderr

    _, report = bench.gpunode("apply", "-y")
    assert 'log-level = "warning"' in bench.sh(f"cat {CONFIG}"), report
    left = [one for one in report["findings"] if one["rule"] == "runtime-log-fills-run"][-1]
    assert left["severity"] == "error" and bench.host.file(f"{bundle}/log.json").size > 10 << 20
    bench.sh(left["remedy"].split("`")[1])
    assert bench.lists_gpus() and bench.is_running(pid) and logged_by_a_probe() == ""
    assert bench.gpunode("plan")[0] == 0
