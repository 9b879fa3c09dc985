"""The real dockerd."""

import pytest

from tests.support.nodes import blocked_reason, rules
from tests.support.proofs import fix
from tests.support.software.docker import DAEMON_JSON

pytestmark = pytest.mark.lab

NOT_LINKS = {"skip": "dev-char-symlinks-missing"}
TOOLKIT = "/etc/nvidia-container-runtime/config.toml"


def runtimes(bench):
    shown = bench.sh(
        "docker info --format '{{.DefaultRuntime}}:{{range $name, $_ := .Runtimes}} {{$name}}{{end}}'"
    )
    return shown.replace(" io.containerd.runc.v2", "")


@pytest.mark.extended
def test_a_default_that_starts_nothing_is_rolled_back_in_the_running_daemon_too(boot):
    bench = boot("docker")
    bench.write(TOOLKIT, '[nvidia-container-runtime]\nruntimes = ["none"]\n')
    # A reload rejects this duplicate of a flag, which the rollback brings back.
    bench.sh(f"""sed -i '1s|{{|{{"containerd": "/run/containerd/containerd.sock",|' {DAEMON_JSON}""")
    before = bench.sh(f"ls -a /etc/docker; cat {DAEMON_JSON}"), bench.engine_pids()
    code, report = bench.gpunode("apply", "-y", default_runtime=True, **NOT_LINKS)
    assert (code, report["outcome"]) == (1, "rolled-back")
    assert (bench.sh(f"ls -a /etc/docker; cat {DAEMON_JSON}"), bench.engine_pids()) == before
    assert runtimes(bench) == "runc: runc"
    assert bench.node.pod("true").returncode == 0


@pytest.mark.extended
def test_revert_spares_a_container_that_needs_the_runtime_and_removes_a_file_that_was_absent(boot):
    bench = boot("docker")
    bench.write("/etc/default/docker", "DOCKER_OPTS=--bridge=none --iptables=false --ip-forward=false\n")
    bench.sh("rm -r /etc/docker; systemctl restart docker; rm -rf /etc/docker")
    bench.repair(default_runtime=True, **NOT_LINKS)
    assert runtimes(bench) == "nvidia: nvidia runc"
    bench.node.start_pod("sleep", "600")
    name = bench.sh("docker ps --format {{.Names}}")
    code, report = bench.gpunode("revert", "-y")
    assert (code, f"docker/{name}" in report["message"]) == (1, True)
    assert bench.gpunode("revert", "-y", allow="disrupt")[0] == 0
    assert (runtimes(bench), bench.host.file("/etc/docker").exists) == ("runc: runc", False)


def test_flags_and_faults_that_only_dockerd_knows(boot):
    bench = boot("docker")
    bench.write(
        "/etc/default/docker", "DOCKER_OPTS=--add-runtime=a=/usr/sbin/runc --add-runtime b=/usr/sbin/runc\n"
    )
    bench.sh("systemctl restart docker")
    bystander = bench.node.start_pod("sleep", "600")
    assert "would drop --add-runtime" in blocked_reason(bench.gpunode("plan")[1])

    good = bench.host.file(DAEMON_JSON).content_string
    bench.write(DAEMON_JSON, good.replace("{", '{"max-concurent-downloads": 3,', 1))
    _, report = bench.gpunode("apply", "-y", allow="disrupt", **NOT_LINKS)
    assert "docker-daemon-config-invalid" in rules(report) and "max-concurent-downloads" in blocked_reason(
        report
    )
    assert bench.is_running(bystander)

    bench.write(DAEMON_JSON, good)
    bench.repair(allow="disrupt", **NOT_LINKS)
    assert (runtimes(bench), bench.is_running(bystander)) == ("runc: a b nvidia runc", False)


def test_a_daemon_that_a_duplicate_keeps_down_is_brought_back_and_one_on_standby_is_not_woken(boot):
    bench = boot("docker")
    bench.sh("systemctl stop docker.service")
    assert "runtime-not-running" not in rules(bench.gpunode("plan")[1])
    assert bench.sh("systemctl is-active docker.service || true") == "inactive"

    bench.write("/etc/default/docker", "DOCKER_OPTS=--log-driver=json-file\n")
    bench.sh("systemctl start docker || true")
    assert "specified both as a flag and in the configuration file" in bench.sh("journalctl --unit docker")
    fix(bench, "docker-daemon-config-invalid", **NOT_LINKS)
    assert bench.lists_gpus()
