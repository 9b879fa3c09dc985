"""Faults in containerd's own files, most of them one after the other on one node."""

import pytest

from tests.support.hosts import CONTAINERD_CONFIG, RUNTIME
from tests.support.nodes import eventually, rules
from tests.support.software.distributions import handler

pytestmark = pytest.mark.lab

DROP_IN = "/etc/containerd/conf.d/nvidia.toml"
IMPORTS = 'imports = ["/etc/containerd/conf.d/*.toml"]\n'
NO_HANDLER = 'no runtime for "nvidia" is configured'


def restart_on(bench, root, drop_in):
    bench.write(CONTAINERD_CONFIG, root)
    bench.write(DROP_IN, drop_in)
    bench.sh("sleep 0.1; systemctl reset-failed containerd; systemctl restart containerd || true")


def pod_fails_with(bench, text):
    return eventually(lambda: text in bench.node.gpu_pod().stderr)


def journal_has(bench, text):
    return eventually(lambda: text in bench.sh("journalctl -u containerd -n 30 -o cat"))


def fix(bench, rule, **settings):
    code, report = bench.gpunode("apply", "-y", **settings)
    assert (code, rules(report)) == (0, []), report
    assert rule in [one["rule"] for one in report["findings"] if one["cure"] == "applied"]
    assert bench.lists_gpus()
    code, again = bench.gpunode("plan", **settings)
    assert code == 0
    assert rule not in [one["rule"] for one in again["findings"] if one["severity"] != "advice"]


def fix_cgroup_driver(bench):
    stray = bench.node.start_pod(handler="nvidia")
    assert "kubepods.slice:cri-containerd:" in bench.sh(f"cat /proc/{stray}/cgroup")
    fix(bench, "cgroup-driver-mismatch")
    fresh = bench.node.start_pod(handler="nvidia")
    assert "/kubepods.slice/cri-containerd-" in bench.sh(f"cat /proc/{fresh}/cgroup")
    assert bench.is_running(stray)


def test_each_fault_shows_its_symptom_until_it_is_fixed(boot):
    bench = boot("containerd-2")
    stock = bench.sh(f"cat {CONTAINERD_CONFIG}") + "\n"
    without_driver = "version = 3\n" + handler(3, RUNTIME)
    good = without_driver + "SystemdCgroup = true\n"

    restart_on(bench, stock, good)
    assert pod_fails_with(bench, NO_HANDLER)
    fix(bench, "dropin-not-effective")

    restart_on(bench, stock + IMPORTS, good)
    assert pod_fails_with(bench, NO_HANDLER)
    fix(bench, "containerd-config-key-misplaced", fix="containerd-config-key-misplaced")

    restart_on(bench, "\ufeff" + IMPORTS + stock, good)
    assert journal_has(bench, "invalid character at start of key")
    fix(bench, "containerd-config-misencoded")

    restart_on(bench, IMPORTS + stock, good.replace("version = 3", "version = 4"))
    assert journal_has(bench, "expected containerd config version equal to or less than")
    fix(bench, "containerd-config-version-mismatch")

    restart_on(bench, IMPORTS + stock, without_driver)
    fix_cgroup_driver(bench)


def test_a_handler_in_a_k3s_template_gets_the_cgroup_driver_of_k3s(boot):
    bench = boot("k3s-old")
    path = "/srv/k3s/agent/etc/containerd/config.toml.tmpl"
    bench.write(path, bench.sh(f"cat {path}") + "\n" + handler(2, "/opt/nvidia/bin/nvidia-container-runtime"))
    bench.sh("sleep 0.1; systemctl restart k3s-agent")
    fix_cgroup_driver(bench)
