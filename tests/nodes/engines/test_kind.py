"""kind's nodes are real containers of the real dockerd, each with systemd and containerd, and no Python."""

import pytest

from tests.support.founding import User
from tests.support.nodes import rules
from tests.support.software.docker import DAEMON_JSON

pytestmark = pytest.mark.lab

NOT_LINKS = {"skip": "dev-char-symlinks-missing"}
TOOLKIT = "/etc/nvidia-container-runtime/config.toml"
CONTAINERD = "/etc/containerd/config.toml"


def inside(bench, script, node="kind-worker"):
    return bench.node.exec("docker", "exec", node, "sh", "-ec", script, check=True).stdout.strip()


@pytest.mark.conda
def test_kind_no_nvidia_smi(boot, tmp_path):
    """With no kubelet, and the failed pod gone."""
    bench = boot("kind-no-nvidia-smi", python36=True)
    user = User(bench.node, tmp_path)
    assert inside(bench, "nvidia-smi -L | wc -l; command -v python3 || true") == "2"
    assert '"nvidia-smi": executable file not found in $PATH' in bench.node.gpu_pod().stderr
    files = f"sha256sum {TOOLKIT} {CONTAINERD}; ls -A /var/lib /media"
    before = inside(bench, files)

    first = user.deploy()
    told = first.finding("nvidia-not-default-runtime").settings()
    told |= first.finding("device-list-strategy-mismatch").settings()
    assert first.code == 1 and f"edit kind-worker:{TOOLKIT}" in user.deploy("--dry", **told).text
    assert inside(bench, files) == before
    assert user.deploy().code == 0 and bench.lists_gpus()

    # A later apply that changes only the host is undone alone.
    bench.repair(toolkit_config={"nvidia-container-runtime.log-level": "debug"})
    assert [one["path"] for one in bench.gpunode("revert", "-y")[1]["changes"]] == [TOOLKIT]
    assert bench.lists_gpus()


@pytest.mark.extended
def test_an_unready_host_is_readied_and_its_nodes_are_told_what_they_need(boot):
    bench = boot("kind")
    bench.sh(f"""sed -i 1d {TOOLKIT}; docker restart kind-worker
        sed -i '/default-runtime/s/nvidia/runc/' {DAEMON_JSON}; systemctl kill -s HUP --kill-who=main docker
        until docker info 2>&1 | grep -q 'Default Runtime: runc'; do sleep 0.1; done
        lab-kind-node under-runc 0
        docker load -i /usr/lib/gpunode-lab/image.tar
        docker run -d --network=host --label=io.x-k8s.kind.role=worker --name=impostor \\
            --volume=/dev/null:/var/run/nvidia-container-devices/0 lab.invalid/busybox:1""")
    code, report = bench.gpunode("apply", "-y", **NOT_LINKS)
    assert (code, rules(report)) == (2, [*["kind-node-without-gpu"] * 2, "running-container-without-gpu"])
    (running,) = [one for one in report["findings"] if one["rule"] == "running-container-without-gpu"]
    assert "impostor" in running["evidence"] and "under-runc" not in running["evidence"]
    remedies = [one["remedy"] for one in report["findings"] if one["rule"] == "kind-node-without-gpu"]
    assert "docker restart kind-worker" in remedies[0] and "create the cluster again" in remedies[1]

    bench.sh("docker restart kind-worker; docker rm -f under-runc; lab-kind-node under-runc 0")
    assert [inside(bench, "nvidia-smi -L", node)[:5] for node in ("kind-worker", "under-runc")] == [
        "GPU 0"
    ] * 2


@pytest.mark.extended
def test_a_node_that_fails_is_rolled_back_and_the_next_is_not_tried(boot):
    bench = boot("kind")
    bench.sh("lab-kind-node kind-worker2 1")
    inside(bench, f"""echo 'nvidia-container-runtime.runtimes = ["none"]' >{TOOLKIT}""")
    before = inside(bench, f"cat {CONTAINERD}")
    code, report = bench.gpunode("apply", "-y", default_runtime=True, **NOT_LINKS)
    assert (code, report["outcome"]) == (1, "rolled-back")
    assert report["message"].startswith("In kind node kind-worker: ")
    assert [inside(bench, f"cat {CONTAINERD}", node) for node in ("kind-worker", "kind-worker2")] == [
        before
    ] * 2
    assert bench.node.pod("true").returncode == 0
