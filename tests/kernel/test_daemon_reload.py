"""`systemctl daemon-reload` under running GPU pods, whose device filter the kernel enforces."""

import pytest

from tests.support.nodes import rules
from tests.support.project import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.extended]

LOST, LINKS = "gpu-lost-on-cgroup-update", "dev-char-symlinks-missing"
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
RUNC = ("runc", "--root", "/run/containerd/runc/k8s.io")


class GpuPod:
    def __init__(self, bench, granted=("GPU-0",)):
        self._node = bench.node
        wishes = {"handler": "nvidia", "env": {"NVIDIA_VISIBLE_DEVICES": "all"}, "granted": granted}
        pid = bench.node.start_pod("sleep", "86400", **wishes)
        self._id = bench.sh(f"grep -lx {pid} /run/containerd/*/k8s.io/*/init.pid").split("/")[-2]

    def exec(self, *argv):
        done = self._node.exec(*RUNC, "exec", self._id, *argv)
        return done.stdout + done.stderr

    def has_gpus(self):
        return self.exec("nvidia-smi", "-L").count("(UUID: GPU-") == 2

    def is_cut_off(self):
        is_refused = "Operation not permitted" in self.exec("cat", "/dev/nvidiactl")
        return is_refused and self.exec("nvidia-smi", "-L") == "Failed to initialize NVML: Unknown Error\n"

    def end(self):
        self._node.exec(*RUNC, "kill", self._id, "KILL", check=True)


def start_neighbour(bench):
    """After a reload, systemd 257 rewrites a pod's device filter only when a unit starts in its slice."""
    bench.sh("systemd-run --quiet --wait --slice kubepods.slice true")


def reload(bench):
    bench.sh("systemctl daemon-reload")
    start_neighbour(bench)


def apply(bench, **settings):
    _, report = bench.gpunode("apply", "-y", **settings)
    assert report["applied"], report
    return report


def test_a_reload_cuts_off_only_the_pods_from_before_the_cure_and_gpunode_puts_its_own_off(boot):
    bench = boot()
    victim = GpuPod(bench)
    start_neighbour(bench)
    assert victim.has_gpus()
    warning = bench.finding(LOST)
    assert warning["severity"] == "warning" and "runc before 1.1.7 omits" in warning["evidence"]
    reload(bench)
    assert victim.is_cut_off()
    error = bench.finding(LOST)
    assert error["severity"] == "error" and "has lost access to" in error["evidence"]
    victim.end()

    # This installs a unit, restarts containerd and starts test containers, all beside a pod at risk.
    exposed, engines = GpuPod(bench), bench.engine_pids()
    report = apply(bench, default_runtime=True)
    assert LINKS in [one["rule"] for one in report["findings"] if one["cure"] == "applied"]
    protected = GpuPod(bench)
    assert bench.engine_pids() != engines and exposed.has_gpus()

    bench.sh("echo Nice=1 >>/etc/systemd/system/gpunode-devices.service")
    assert apply(bench)["owed"] == ["daemon-reload"]
    start_neighbour(bench)
    assert exposed.has_gpus()
    assert apply(bench, allow="disrupt")["owed"] == []
    start_neighbour(bench)
    assert exposed.is_cut_off() and protected.has_gpus()

    bench.node.reboot()
    after_boot = GpuPod(bench)
    reload(bench)
    assert after_boot.has_gpus()
    before = bench.state()
    code, report = bench.gpunode("apply", "-y")
    assert (code, report["findings"], bench.state()) == (0, [], before)

    # The links do not help a pod that has its GPUs from the legacy hook.
    bench.write("/opt/runc", (PROJECT / "lab/stand_ins/legacy-runc.sh").read_text())
    bench.sh("chmod +x /opt/runc")
    bench.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "legacy"\nruntimes = ["/opt/runc"]\n')
    after_boot.end()  # A pod with the kubelet's grant and its nodes counts as a sign of a safe device plugin.
    hooked = GpuPod(bench, granted=())
    assert rules(apply(bench, fix=LOST), "warning") == [LOST]
    protected = GpuPod(bench)
    assert hooked.has_gpus()
    reload(bench)
    assert hooked.is_cut_off() and protected.has_gpus()
