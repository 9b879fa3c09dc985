"""Engines' files that were once misjudged, each held against the real containerd or Podman."""

import pytest

from tests.support.hosts import CONTAINERD_CONFIG, K3S_DIRECTORY, RUNTIME, TOOLKIT_CONFIG, V2
from tests.support.nodes import rules
from tests.support.proofs import fix
from tests.support.software.rancher import BASE

pytestmark = pytest.mark.lab

OLD_TABLE = f"""[{V2}.containerd.default_runtime]
runtime_type = "io.containerd.runc.v2"
[{V2}.containerd.default_runtime.options]
BinaryName = "{RUNTIME}"
SystemdCgroup = true
"""


def plain_pod_has_gpus(bench):
    return "UUID" in bench.node.pod("nvidia-smi", "-L", env={"NVIDIA_VISIBLE_DEVICES": "all"}).stdout


@pytest.mark.extended
def test_the_old_default_table_is_judged_as_containerd_runs_it(boot):
    bench = boot("containerd-1.6")
    bench.write(CONTAINERD_CONFIG, bench.sh(f"cat {CONTAINERD_CONFIG}") + "\n" + OLD_TABLE)
    bench.sh("systemctl restart containerd")
    assert plain_pod_has_gpus(bench)
    assert "nvidia-not-default-runtime" not in rules(bench.gpunode("doctor", default_runtime=True)[1])
    fix(bench, "default-runtime-unwanted", default_runtime=False)
    assert not plain_pod_has_gpus(bench) and bench.lists_gpus()


@pytest.mark.extended
def test_k3s_loses_its_default_by_an_empty_one_and_fails_on_a_table_of_its_base(boot):
    bench = boot("k3s")
    bench.sh("mkdir -p /etc/rancher/k3s; echo 'default-runtime: nvidia' >> /etc/rancher/k3s/config.yaml")
    bench.sh("systemctl restart k3s")
    assert plain_pod_has_gpus(bench)
    fix(bench, "default-runtime-unwanted", default_runtime=False)
    assert not plain_pod_has_gpus(bench)

    bench.write(f"{K3S_DIRECTORY}/config.toml.tmpl", f"{BASE}[grpc]\n  uid = 0\n")
    status, report = bench.gpunode("doctor")
    assert status == 2 and "k3s-template-broken" in rules(report)
    assert bench.node.exec("systemctl", "restart", "k3s").returncode != 0
    assert "table grpc already exists" in bench.sh("cat /var/lib/rancher/k3s/agent/containerd/containerd.log")


@pytest.mark.extended
def test_a_podman_whose_gpu_container_failed_is_checked_beside_a_kubelet(boot):
    bench = boot("podman")
    bench.write("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=/bin/sleep 600\n")
    bench.sh("systemctl daemon-reload; systemctl start kubelet")
    assert "cdi-spec-missing" not in rules(bench.gpunode("doctor")[1])
    assert not bench.lists_gpus()
    assert "cdi-spec-missing" in rules(bench.gpunode("doctor")[1])


@pytest.mark.extended
def test_a_kind_node_that_fails_takes_the_change_off_the_host_and_the_other_nodes(boot):
    bench = boot("kind")
    bench.sh("lab-kind-node kind-worker2 1")
    spoil = f"""echo 'nvidia-container-runtime.runtimes = [\\"none\\"]' >{TOOLKIT_CONFIG}"""
    bench.sh(f'docker exec kind-worker2 sh -c "{spoil}"')
    nodes = "".join(
        f"docker exec {node} cat {CONTAINERD_CONFIG};" for node in ("kind-worker", "kind-worker2")
    )
    files = f"{nodes} cat {TOOLKIT_CONFIG}"
    before = bench.sh(files)
    level = {"nvidia-container-runtime.log-level": "warning"}
    status, report = bench.gpunode("apply", "-y", default_runtime=True, toolkit_config=level)
    assert (status, report["outcome"]) == (1, "rolled-back"), report["message"]
    assert report["message"].endswith(
        "kind node kind-worker was rolled back too.\nThe change to the host was rolled back too."
    )
    assert bench.sh(files) == before
    assert 'no runtime for "nvidia"' in bench.node.gpu_pod().stderr
    assert bench.node.pod("true").returncode == 0
    assert bench.gpunode("revert", "-y")[1]["status"] == "skipped"
